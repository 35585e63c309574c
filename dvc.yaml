# The pipeline. Each stage iterates over a matrix in matrices.yaml, which ./run derives from
# params.yaml. An item names a profile (p), a corpus (c), an encoder (e) and a fine-tuning run (r).
# A stage's one code dependency, in data/code/, is a hash of all the code that its script imports.
# `meta.reads` is its largest input, which `./run reproduce --from` refers to.

vars: [matrices.yaml]

stages:
  hash_code:
    cmd: python stages/hash_code.py
    deps: [stages, analysis/phonoprobe]
    outs:
      # With `persist`, DVC leaves the output in place, and the script replaces it on success.
      - data/code: &in-git {cache: false, persist: true}

  check:
    foreach: ${any.profile}
    do:
      cmd: python stages/check.py ${item.p}
      params: [run.name, "profiles.${item.p}", corpora, finetuning.corpora, alignment]
      deps: [data/code/check]
      outs: ["data/${item.p}/checked"]

  # Corpora.

  generate:
    foreach: ${any.generated}
    do:
      cmd: python stages/generate.py ${item.p} ${item.c}
      params: ["profiles.${item.p}.finetuning.train_on", control]
      deps: [data/code/generate, "data/${item.p}/checked"]
      outs: ["${item.source}"]

  download:
    foreach: ${any.downloaded}
    do:
      cmd: python stages/download.py ${item.p} ${item.c}
      params: ["sources.${item.c}"]
      deps: [data/code/download, "data/${item.p}/checked", data/speakers/speech-accent-archive.csv]
      outs:
        # Outside the cache, so that no push uploads other people's recordings.
        - ${item.source}: {cache: false}

  list_files:
    foreach: ${any.linked}
    do:
      cmd: python stages/list_files.py ${item.p} ${item.c}
      always_changed: true
      deps: ["data/${item.p}/checked"]
      outs:
        - data/${item.p}/listings/${item.c}: &in-store {persist: true}

  read:
    foreach: ${public.corpora}
    do: &read
      cmd: python stages/read.py ${item.p} ${item.c}
      meta: &from-audio {reads: audio}
      params: ["corpora.${item.c}.labels", "corpora.${item.c}.sample", loss]
      deps: [data/code/read, "${item.source}"]
      outs: ["data/${item.p}/manifests/${item.c}": *in-git]

  align:
    foreach: ${public.corpora}
    do: &align
      cmd: python stages/align.py ${item.p} ${item.c}
      meta: *from-audio
      params: &alignment-params ["profiles.${item.p}.aligner", alignment, loss]
      deps: [data/code/align, "data/${item.p}/manifests/${item.c}/utterances.parquet"]
      outs: ["data/${item.p}/alignments/${item.c}": *in-git]

  select_rows:
    foreach: ${public.embedded_corpora}
    do: &select-rows
      cmd: python stages/select_rows.py ${item.p} ${item.c}${item.options}
      params: ["corpora.${item.c}.labels", "corpora.${item.c}.accents", embedding, fingerprint.probes, remedies]
      deps: [data/code/select_rows, "data/${item.p}/manifests/${item.c}",
             "data/${item.p}/alignments/${item.c}/phones.parquet", "data/${item.p}/${item.design}/${item.c}"]
      outs: ["data/${item.p}/rows/${item.c}": *in-git]

  embed:
    foreach: ${public.pairs}
    do: &embed
      cmd: python stages/embed.py ${item.p} ${item.c} ${item.e}
      meta: *from-audio
      params: &embedding-params ["profiles.${item.p}.encoders.${item.e}", embedding]
      deps:
        - data/code/embed
        - data/${item.p}/rows/${item.rows}
        - data/${item.p}/manifests/${item.c}/utterances.parquet
        - data/${item.p}/alignments/${item.c}/phones.parquet
      outs:
        - data/${item.p}/embeddings/${item.c}/${item.e}
        - data/${item.p}/metadata/${item.c}/${item.e}: *in-git

  # Herron et al.: bias and variance.

  group:
    foreach: ${public.fairness_corpora}
    do: &group
      cmd: python stages/group.py ${item.p} ${item.c}
      params: ["corpora.${item.c}.labels", "corpora.${item.c}.variables", groups, loss]
      deps:
        - data/code/group
        - data/${item.p}/manifests/${item.c}
        - data/${item.p}/alignments/${item.c}
      outs: ["data/${item.p}/groups/${item.c}": *in-git]

  measure_controls:
    foreach: ${public.fairness_corpora}
    do: &measure-controls
      cmd: python stages/measure_controls.py ${item.p} ${item.c}
      meta: *from-audio
      params: [embedding, outliers, fairness]
      deps: [data/code/measure_controls, "data/${item.p}/manifests/${item.c}/utterances.parquet",
             "data/${item.p}/alignments/${item.c}/phones.parquet", "data/${item.p}/groups/${item.c}"]
      outs: ["data/${item.p}/controls/${item.c}": *in-git]

  probe_fairness:
    foreach: ${public.fairness_pairs}
    do: &probe-fairness
      cmd: python stages/probe_fairness.py ${item.p} ${item.c} ${item.e}
      meta: &from-embeddings {reads: embeddings}
      params: [outliers, fairness]
      deps: [data/code/probe_fairness, "data/${item.p}/groups/${item.c}",
             "data/${item.p}/embeddings/${item.c}/${item.e}"]
      outs: ["data/${item.p}/probes/${item.c}/${item.e}": *in-git]

  measure_knn:
    foreach: ${public.fairness_pairs}
    do: &measure-knn
      cmd: python stages/measure_knn.py ${item.p} ${item.c} ${item.e}
      meta: *from-embeddings
      params: ["corpora.${item.c}.knn_tokens", outliers, knn]
      deps: [data/code/measure_knn, "data/${item.p}/groups/${item.c}",
             "data/${item.p}/embeddings/${item.c}/${item.e}"]
      outs: ["data/${item.p}/knn/${item.c}/${item.e}": *in-git]

  # Roll et al.: the depth at which each property becomes readable.

  acoustics:
    foreach: ${public.fingerprint_corpora}
    do: &acoustics
      cmd: python stages/acoustics.py ${item.p} ${item.c}
      meta: *from-audio
      params: [fingerprint.acoustics]
      deps: [data/code/acoustics, "data/${item.p}/manifests/${item.c}/utterances.parquet"]
      outs: ["data/${item.p}/acoustics/${item.c}": *in-git]

  probe_baselines:
    foreach: ${public.fingerprint_corpora}
    do: &probe-baselines
      cmd: python stages/probe_baselines.py ${item.p} ${item.c}${item.options}
      meta: *from-audio
      params: ["corpora.${item.c}.labels", "corpora.${item.c}.accents", embedding, fingerprint.probes]
      deps: [data/code/probe_baselines, "data/${item.p}/manifests/${item.c}",
             "data/${item.p}/alignments/${item.c}/phones.parquet", "data/${item.p}/acoustics/${item.c}"]
      outs: ["data/${item.p}/baselines/${item.c}": *in-git]

  probe_fingerprint:
    foreach: ${public.fingerprint_pairs}
    do: &probe-fingerprint
      cmd: python stages/probe_fingerprint.py ${item.p} ${item.c} ${item.e}${item.options}
      meta: *from-embeddings
      params: ["corpora.${item.c}.labels", "corpora.${item.c}.accents", fingerprint.probes]
      deps: [data/code/probe_fingerprint, "data/${item.p}/manifests/${item.c}",
             "data/${item.p}/acoustics/${item.c}", "data/${item.p}/embeddings/${item.c}/${item.e}"]
      outs: ["data/${item.p}/fingerprint/${item.c}/${item.e}": *in-git]

  # Fine-tuning. Each variant, <e>-<r>, is then embedded and scored like an encoder.

  list_training_files:
    foreach: ${any.linked_training}
    do:
      cmd: python stages/list_files.py ${item.p} ${item.c} --training
      always_changed: true
      deps: ["data/${item.p}/manifests"]
      outs: ["data/${item.p}/training/listings/${item.c}": *in-store]

  read_training:
    foreach: ${public.training_corpora}
    do: &read-training
      cmd: python stages/read_training.py ${item.p} ${item.c}
      meta: *from-audio
      params: ["profiles.${item.p}.corpora", "finetuning.corpora.${item.c}.sample", loss]
      deps: [data/code/read_training, "${item.source}", "data/${item.p}/manifests"]
      outs: ["data/${item.p}/training/manifests/${item.c}": *in-git]

  align_training:
    foreach: ${public.training_corpora}
    do: &align-training
      cmd: python stages/align.py ${item.p} ${item.c} --training
      meta: *from-audio
      params: *alignment-params
      deps: [data/code/align, "data/${item.p}/training/manifests/${item.c}/utterances.parquet"]
      outs: ["data/${item.p}/training/alignments/${item.c}": *in-git]

  warm_up:
    foreach: ${public.base_encoders}
    do: &warm-up
      cmd: python stages/warm_up.py ${item.p} ${item.e}
      meta: *from-audio
      params:
        - profiles.${item.p}.encoders.${item.e}
        - profiles.${item.p}.finetuning.train_on
        - profiles.${item.p}.finetuning.runs
        - profiles.${item.p}.finetuning.schedule.warm_up
        - finetuning.training
      deps: [data/code/warm_up, "data/${item.p}/training/manifests", "data/${item.p}/training/alignments"]
      outs: ["data/${item.p}/training/heads/${item.e}": *in-git]

  finetune:
    foreach: ${public.runs}
    do: &finetune
      cmd: python stages/finetune.py ${item.p} ${item.e}-${item.r}
      meta: *from-audio
      params:
        - profiles.${item.p}.encoders.${item.e}
        - profiles.${item.p}.finetuning.train_on
        - profiles.${item.p}.finetuning.schedule
        - finetuning.training
        - finetuning.losses.${item.r}
      deps:
        - data/code/finetune
        - data/${item.p}/training/heads/${item.e}
        - data/${item.p}/training/alignments
      outs:
        - data/${item.p}/checkpoints/${item.e}-${item.r}
        - data/results/${item.p}/training/${item.e}-${item.r}/schedule.csv: *in-git
        - data/results/${item.p}/training/${item.e}-${item.r}/skipped.csv: *in-git
      plots:
        - data/results/${item.p}/training/${item.e}-${item.r}/curve.csv:
            {<<: *in-git, x: round, y: validation_loss}

  embed_variant:
    foreach: ${public.variants}
    do: &embed-variant
      cmd: python stages/embed.py ${item.p} ${item.c} ${item.e}-${item.r}
      meta: *from-audio
      params: *embedding-params
      deps:
        - data/code/embed
        - data/${item.p}/rows/${item.c}
        - data/${item.p}/checkpoints/${item.e}-${item.r}
        - data/${item.p}/manifests/${item.c}/utterances.parquet
        - data/${item.p}/alignments/${item.c}/phones.parquet
      outs:
        - data/${item.p}/embeddings/${item.c}/${item.e}-${item.r}
        - data/${item.p}/metadata/${item.c}/${item.e}-${item.r}: *in-git

  probe_variant:
    foreach: ${public.variants}
    do: &probe-variant
      <<: *probe-fairness
      cmd: python stages/probe_fairness.py ${item.p} ${item.c} ${item.e}-${item.r}
      deps:
        - data/code/probe_fairness
        - data/${item.p}/groups/${item.c}
        - data/${item.p}/embeddings/${item.c}/${item.e}-${item.r}
      outs: ["data/${item.p}/probes/${item.c}/${item.e}-${item.r}": *in-git]

  measure_variant:
    foreach: ${public.variants}
    do: &measure-variant
      <<: *measure-knn
      cmd: python stages/measure_knn.py ${item.p} ${item.c} ${item.e}-${item.r}
      deps:
        - data/code/measure_knn
        - data/${item.p}/groups/${item.c}
        - data/${item.p}/embeddings/${item.c}/${item.e}-${item.r}
      outs: ["data/${item.p}/knn/${item.c}/${item.e}-${item.r}": *in-git]

  # It depends on the base encoder's metadata, and embeds the base again if its embeddings are
  # absent. So evaluating a run in a fresh clone never outdates the base encoder's scores.
  measure_manipulation:
    foreach: ${public.variants}
    do: &measure-manipulation
      cmd: python stages/measure_manipulation.py ${item.p} ${item.c} ${item.e}-${item.r}
      meta: *from-embeddings
      params: [finetuning.training, remedies]
      deps:
        - data/code/measure_manipulation
        - data/${item.p}/manifests/${item.c}/utterances.parquet
        - data/${item.p}/groups/${item.c}
        - data/${item.p}/metadata/${item.c}/${item.e}/embeddings.json
        - data/${item.p}/embeddings/${item.c}/${item.e}-${item.r}
      outs: ["data/${item.p}/manipulation/${item.c}/${item.e}-${item.r}": *in-git]

  # Result tables. These stages read scores, and never embeddings or audio.

  describe:
    foreach: ${public.profile}
    do: &describe
      cmd: python stages/write_tables.py ${item.p} inputs
      meta: &from-scores {reads: scores}
      params: ["profiles.${item.p}", corpora]
      deps: [data/code/write_tables, "data/${item.p}/manifests", "data/${item.p}/alignments",
             "data/${item.p}/metadata"]
      outs: ["data/results/${item.p}/inputs": *in-git]

  tabulate_recognition:
    foreach: ${public.profile}
    do: &tabulate-recognition
      cmd: python stages/write_tables.py ${item.p} recognition
      meta: *from-scores
      params: [recognition]
      deps: [data/code/write_tables, &settings "data/results/${item.p}/inputs/settings.sha256",
             "data/${item.p}/manifests", "data/${item.p}/alignments",
             "data/${item.p}/metadata", "data/${item.p}/groups", "data/${item.p}/probes", "data/${item.p}/knn"]
      outs: ["data/results/${item.p}/recognition": *in-git]

  tabulate_fairness:
    foreach: ${public.profile}
    do: &tabulate-fairness
      cmd: python stages/write_tables.py ${item.p} fairness
      meta: *from-scores
      params: [diagnosis]
      deps: [data/code/write_tables, *settings, "data/${item.p}/groups", "data/${item.p}/probes", "data/${item.p}/knn",
             "data/${item.p}/controls", "data/results/${item.p}/recognition"]
      outs: ["data/results/${item.p}/summary.csv": *in-git, "data/results/${item.p}/fairness": *in-git]
      metrics: ["data/results/${item.p}/fairness.json": *in-git]

  tabulate_finetuning:
    foreach: ${public.finetuning}
    do: &tabulate-finetuning
      cmd: python stages/write_tables.py ${item.p} finetuning
      meta: *from-scores
      params: [diagnosis, remedies]
      deps: [data/code/write_tables, *settings, "data/${item.p}/manifests", "data/${item.p}/alignments",
             "data/${item.p}/groups", "data/${item.p}/probes", "data/${item.p}/knn",
             "data/${item.p}/manipulation"]
      outs: ["data/results/${item.p}/finetuning": *in-git]
      metrics: ["data/results/${item.p}/finetuning.json": *in-git]

  tabulate_fingerprint:
    foreach: ${public.profile}
    do: &tabulate-fingerprint
      cmd: python stages/write_tables.py ${item.p} fingerprint
      meta: *from-scores
      params: [fingerprint.peaks, fingerprint.statistics]
      deps: [data/code/write_tables, *settings, "${item.reference}", "data/${item.p}/baselines",
             "data/${item.p}/fingerprint"]
      outs: ["data/results/${item.p}/fingerprint": *in-git]
      metrics: ["data/results/${item.p}/fingerprint.json": *in-git]

  copy_reference:
    foreach: ${any.reference}
    do:
      cmd: cp data/results/${item.p}/fingerprint/peaks.csv data/reference/peaks.csv
      meta: *from-scores
      deps: ["data/results/${item.p}/fingerprint/peaks.csv"]
      outs: [data/reference/peaks.csv: *in-git]

  recompute_published:
    foreach: ${public.profile}
    do: &recompute-published
      cmd: python stages/write_tables.py ${item.p} published
      meta: *from-scores
      params: [fingerprint.statistics]
      deps: [data/code/write_tables, data/published]
      outs: ["data/results/${item.p}/published": *in-git]

  judge_claims:
    foreach: ${public.profile}
    do: &judge-claims
      cmd: python stages/write_tables.py ${item.p} claims
      meta: *from-scores
      params: [fingerprint.statistics]
      deps: [data/code/write_tables, data/published/claims.csv, "data/${item.p}/groups",
             "data/${item.p}/probes", "data/${item.p}/knn", "data/${item.p}/controls",
             "data/results/${item.p}/inputs", "data/results/${item.p}/summary.csv",
             "data/results/${item.p}/fairness", "data/results/${item.p}/fingerprint",
             "data/results/${item.p}/finetuning", "data/results/${item.p}/published"]
      outs: ["data/results/${item.p}/claims": *in-git]

  record_provenance:
    foreach: ${public.profile}
    do: &record-provenance
      cmd: python stages/write_tables.py ${item.p} provenance
      meta: *from-scores
      params: [sources, control, loss, alignment, embedding, groups,
               outliers, fairness, knn, diagnosis, recognition, finetuning, remedies, fingerprint]
      deps: [data/code/write_tables, "data/${item.p}/manifests", "data/${item.p}/training/manifests",
             "data/${item.p}/metadata", "data/${item.p}/probes", "data/${item.p}/knn",
             "data/${item.p}/fingerprint", "data/${item.p}/manipulation",
             "data/results/${item.p}/inputs", "data/results/${item.p}/claims"]
      outs: ["data/results/${item.p}/provenance": *in-git]

  # The same stages for a private profile. Git ignores their outputs, and `dvc push` carries them.

  read_private:
    foreach: ${private.corpora}
    do: {<<: *read, outs: ["data/${item.p}/manifests/${item.c}": *in-store]}
  align_private:
    foreach: ${private.corpora}
    do: {<<: *align, outs: ["data/${item.p}/alignments/${item.c}": *in-store]}
  select_rows_private:
    foreach: ${private.embedded_corpora}
    do: {<<: *select-rows, outs: ["data/${item.p}/rows/${item.c}": *in-store]}
  embed_private:
    foreach: ${private.pairs}
    do:
      <<: *embed
      outs:
        - data/${item.p}/embeddings/${item.c}/${item.e}
        - data/${item.p}/metadata/${item.c}/${item.e}: *in-store
  group_private:
    foreach: ${private.fairness_corpora}
    do: {<<: *group, outs: ["data/${item.p}/groups/${item.c}": *in-store]}
  measure_controls_private:
    foreach: ${private.fairness_corpora}
    do: {<<: *measure-controls, outs: ["data/${item.p}/controls/${item.c}": *in-store]}
  probe_fairness_private:
    foreach: ${private.fairness_pairs}
    do: {<<: *probe-fairness, outs: ["data/${item.p}/probes/${item.c}/${item.e}": *in-store]}
  measure_knn_private:
    foreach: ${private.fairness_pairs}
    do: {<<: *measure-knn, outs: ["data/${item.p}/knn/${item.c}/${item.e}": *in-store]}
  acoustics_private:
    foreach: ${private.fingerprint_corpora}
    do: {<<: *acoustics, outs: ["data/${item.p}/acoustics/${item.c}": *in-store]}
  probe_baselines_private:
    foreach: ${private.fingerprint_corpora}
    do: {<<: *probe-baselines, outs: ["data/${item.p}/baselines/${item.c}": *in-store]}
  probe_fingerprint_private:
    foreach: ${private.fingerprint_pairs}
    do: {<<: *probe-fingerprint, outs: ["data/${item.p}/fingerprint/${item.c}/${item.e}": *in-store]}
  read_training_private:
    foreach: ${private.training_corpora}
    do: {<<: *read-training, outs: ["data/${item.p}/training/manifests/${item.c}": *in-store]}
  align_training_private:
    foreach: ${private.training_corpora}
    do: {<<: *align-training, outs: ["data/${item.p}/training/alignments/${item.c}": *in-store]}
  warm_up_private:
    foreach: ${private.base_encoders}
    do: {<<: *warm-up, outs: ["data/${item.p}/training/heads/${item.e}": *in-store]}
  finetune_private:
    foreach: ${private.runs}
    do:
      <<: *finetune
      outs:
        - data/${item.p}/checkpoints/${item.e}-${item.r}
        - data/results/${item.p}/training/${item.e}-${item.r}/schedule.csv: *in-store
        - data/results/${item.p}/training/${item.e}-${item.r}/skipped.csv: *in-store
      plots:
        - data/results/${item.p}/training/${item.e}-${item.r}/curve.csv:
            {<<: *in-store, x: round, y: validation_loss}
  embed_variant_private:
    foreach: ${private.variants}
    do:
      <<: *embed-variant
      outs:
        - data/${item.p}/embeddings/${item.c}/${item.e}-${item.r}
        - data/${item.p}/metadata/${item.c}/${item.e}-${item.r}: *in-store
  probe_variant_private:
    foreach: ${private.variants}
    do:
      <<: *probe-variant
      outs: ["data/${item.p}/probes/${item.c}/${item.e}-${item.r}": *in-store]
  measure_variant_private:
    foreach: ${private.variants}
    do: {<<: *measure-variant, outs: ["data/${item.p}/knn/${item.c}/${item.e}-${item.r}": *in-store]}
  measure_manipulation_private:
    foreach: ${private.variants}
    do:
      <<: *measure-manipulation
      outs: ["data/${item.p}/manipulation/${item.c}/${item.e}-${item.r}": *in-store]
  describe_private:
    foreach: ${private.profile}
    do: {<<: *describe, outs: ["data/results/${item.p}/inputs": *in-store]}
  tabulate_recognition_private:
    foreach: ${private.profile}
    do: {<<: *tabulate-recognition, outs: ["data/results/${item.p}/recognition": *in-store]}
  tabulate_fairness_private:
    foreach: ${private.profile}
    do:
      <<: *tabulate-fairness
      outs: ["data/results/${item.p}/summary.csv": *in-store, "data/results/${item.p}/fairness": *in-store]
      metrics: ["data/results/${item.p}/fairness.json": *in-store]
  tabulate_finetuning_private:
    foreach: ${private.finetuning}
    do:
      <<: *tabulate-finetuning
      outs: ["data/results/${item.p}/finetuning": *in-store]
      metrics: ["data/results/${item.p}/finetuning.json": *in-store]
  tabulate_fingerprint_private:
    foreach: ${private.profile}
    do:
      <<: *tabulate-fingerprint
      outs: ["data/results/${item.p}/fingerprint": *in-store]
      metrics: ["data/results/${item.p}/fingerprint.json": *in-store]
  recompute_published_private:
    foreach: ${private.profile}
    do: {<<: *recompute-published, outs: ["data/results/${item.p}/published": *in-store]}
  judge_claims_private:
    foreach: ${private.profile}
    do: {<<: *judge-claims, outs: ["data/results/${item.p}/claims": *in-store]}
  record_provenance_private:
    foreach: ${private.profile}
    do: {<<: *record-provenance, outs: ["data/results/${item.p}/provenance": *in-store]}
