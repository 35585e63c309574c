# Every setting that can change a result. docs/parameters.md explains each key.

profiles:
  demo: &demo
    name: demo
    public: true
    recordings: data/demo/recordings
    generated: [control, control-train]
    downloaded: []
    corpora: [control]
    aligner: pocketsphinx
    encoders:
      whisper-tiny: openai/whisper-tiny
      wav2vec2-base: facebook/wav2vec2-base-960h
      parakeet-ctc: nvidia/parakeet-ctc-0.6b
    finetuning:
      train_on: [control-train]
      evaluate_on: [control]
      encoders: [whisper-tiny]
      runs: [ctc, det-dat]
      schedule:
        warm_up: {steps: 80, batch: 4, validate_every: 40, head_rate: 0.003, patience: 2,
                  utterances: 18, validation_utterances: 6, decoder_width: 128, xvector_width: 32}
        joint: {steps: 3, batch: 1, validate_every: 3, head_rate: 0.0001, encoder_rate: 0.00002,
                dropout: false, processes: 1}

  open: &open
    name: open
    public: true
    recordings: data/open/recordings
    generated: []
    downloaded: [speechocean762, speech-accent-archive, speechocean762-train]
    corpora: [speechocean762, speech-accent-archive]
    aligner: pocketsphinx
    encoders:
      whisper-tiny: {model: openai/whisper-tiny, revision: 169d4a4341b33bc18d8881c4b69c2e104e1cc0af}
      whisper-base: {model: openai/whisper-base, revision: e37978b90ca9030d5170a5c07aadb050351a65bb}
      whisper-small: {model: openai/whisper-small, revision: 973afd24965f72e36ca33b3055d56a652f456b4d}
      whisper-medium:
        {model: openai/whisper-medium, revision: abdf7c39ab9d0397620ccaea8974cc764cd0953e,
         corpora: [speech-accent-archive]}
      wav2vec2-base: {model: facebook/wav2vec2-base-960h, revision: 22aad52d435eb6dbaf354bdad9b0da84ce7d6156}
      wav2vec2-conformer:
        {model: facebook/wav2vec2-conformer-rope-large-960h-ft, revision: 6b36ef01c6443c67ae7ed0822876d091ab50e4aa,
         title: wav2vec2-conformer}
      parakeet-ctc: {model: nvidia/parakeet-ctc-0.6b, revision: ad09ba1cc62743fbc9814de5d2016fca9096485a}
      # Controls for the fingerprint study: no training, and taps inside the Conformer's blocks.
      whisper-tiny-random:
        {model: openai/whisper-tiny, revision: 169d4a4341b33bc18d8881c4b69c2e104e1cc0af,
         weights: random, studies: [fingerprint]}
      parakeet-attention:
        {model: nvidia/parakeet-ctc-0.6b, revision: ad09ba1cc62743fbc9814de5d2016fca9096485a,
         tap: attention, studies: [fingerprint]}
      parakeet-convolution:
        {model: nvidia/parakeet-ctc-0.6b, revision: ad09ba1cc62743fbc9814de5d2016fca9096485a,
         tap: convolution, studies: [fingerprint]}
    mlp_layers: {wav2vec2-base: 5, parakeet-ctc: 5}
    finetuning:
      train_on: [speechocean762-train]
      evaluate_on: [speechocean762, speech-accent-archive]
      encoders: [wav2vec2-base]
      runs: [ctc, ctc-reseeded, det-dat, contrastive]
      schedule:
        warm_up: {steps: 1200, batch: 16, validate_every: 50, head_rate: 0.002, patience: 3,
                  utterances: 720, validation_utterances: 80, decoder_width: 256, xvector_width: 96}
        joint: {steps: 180, batch: 4, validate_every: 60, head_rate: 0.004, encoder_rate: 0.00002,
                dropout: false, processes: 1}

  paper: &paper
    name: paper
    recordings: data/raw
    generated: []
    downloaded: []
    corpora: [sonos, l2-arctic, cmu-arctic, common-voice, speech-accent-archive, allsstar, cambridge, speak-and-improve]
    studies: {fairness: [sonos]}
    aligner: mfa
    encoders:
      wavlm-base-plus: {model: microsoft/wavlm-base-plus, studies: [fairness]}
      wavlm-large: microsoft/wavlm-large
      wav2vec2-large: {model: facebook/wav2vec2-large, studies: [fairness]}
      xlsr-53: {model: facebook/wav2vec2-large-xlsr-53, studies: [fairness]}
      decoar2: {model: s3prl/converted_ckpts/checkpoint_decoar2.pt, studies: [fairness]}
      whisper-tiny: {model: openai/whisper-tiny, studies: [fingerprint]}
      whisper-tiny-en: {model: openai/whisper-tiny.en, studies: [fingerprint]}
      whisper-base: {model: openai/whisper-base, studies: [fingerprint]}
      whisper-base-en: {model: openai/whisper-base.en, studies: [fingerprint]}
      whisper-small: {model: openai/whisper-small, studies: [fingerprint]}
      whisper-small-en: {model: openai/whisper-small.en, studies: [fingerprint]}
      whisper-medium: openai/whisper-medium
      whisper-medium-en: {model: openai/whisper-medium.en, studies: [fingerprint]}
      whisper-large: {model: openai/whisper-large, studies: [fingerprint]}
      whisper-large-v2: {model: openai/whisper-large-v2, studies: [fingerprint]}
      whisper-large-v3: {model: openai/whisper-large-v3, studies: [fingerprint]}
      whisper-large-v3-turbo: {model: openai/whisper-large-v3-turbo, studies: [fingerprint]}
      wav2vec2-large-960h: {model: facebook/wav2vec2-large-960h-lv60, studies: [fingerprint]}
      hubert-large: {model: facebook/hubert-large-ls960-ft, studies: [fingerprint]}
      hubert-xlarge: {model: facebook/hubert-xlarge-ls960-ft, studies: [fingerprint]}
      phi-4-multimodal: {model: microsoft/Phi-4-multimodal-instruct, studies: [fingerprint]}
      wav2vec2-conformer: {model: facebook/wav2vec2-conformer-rel-pos-large-960h-ft, studies: [fingerprint]}
      canary-1b: {model: nvidia/canary-1b, studies: [fingerprint]}
      canary-1b-flash: {model: nvidia/canary-1b-flash, studies: [fingerprint]}
      canary-qwen: {model: nvidia/canary-qwen-2.5b, studies: [fingerprint]}
      parakeet-tdt: {model: nvidia/parakeet-tdt-0.6b-v2, studies: [fingerprint]}
      granite-speech: {model: ibm-granite/granite-speech-3.3-2b, studies: [fingerprint]}
      loquacious: {model: speechbrain/asr-conformer-loquacious, studies: [fingerprint]}
    finetuning:
      train_on: [common-voice]
      evaluate_on: [sonos]
      encoders: [wavlm-base-plus, wavlm-large, wav2vec2-large, xlsr-53, decoar2, whisper-medium]
      runs: [ctc, ctc-reseeded, det-dat, contrastive]
      schedule:
        warm_up: {steps: 50000, batch: 32, validate_every: 500, head_rate: 0.001, patience: 4,
                  utterances: 20000, validation_utterances: 1500, decoder_width: 1024, xvector_width: 512}
        joint: {steps: 30000, batch: 8, validate_every: 1000, head_rate: 0.0001, encoder_rate: 0.00002,
                dropout: true, processes: 1}

# `dvc exp run -S` rewrites this file, and would drop any anchor that nothing refers to.
anchors: {demo: *demo, open: *open, paper: *paper}

# The profile that `dvc repro` and `quarto render` use.
run: *demo

# A corpus's name is its directory under the profile's `recordings`.
corpora:
  control:
    studies: [fairness, fingerprint]
    sample: null
    labels: {}
    variables:
      planted: {reference: reference}
    knn_tokens: 8
    accents: [plain vowels, rotated vowels]

  speechocean762:
    obtain: Download it from OpenSLR (resource 101) or github.com/jimbozhang/speechocean762.
    studies: [fairness, fingerprint]
    sample: null
    labels:
      age: {bins: {child: 0, adult: 17, older: 55}}
    variables:
      gender: {exclude: {age: [child, older]}}
      age: {reference: adult}
    knn_tokens: 6
    accents: [arabic, hindi, korean, mandarin, spanish, vietnamese]

  speech-accent-archive:
    obtain: Download rtatman/speech-accent-archive from Kaggle, and unpack it.
    studies: [fairness, fingerprint]
    sample: null
    labels:
      age: {bins: {child: 0, adult: 17, older: 55}}
    variables:
      gender: {exclude: {age: [child, older]}, include: {first_language: [english]}}
      age: {reference: adult, include: {first_language: [english]}}
      first_language: {reference: english, exclude: {age: [child]}}
    knn_tokens: 8
    accents: [arabic, hindi, korean, mandarin, spanish, vietnamese]

  sonos:
    obtain: Request it through the form linked from github.com/sonos/svc-demographic-bias-assessment, and unpack it.
    studies: [fairness]
    sample: null
    labels:
      age: {merge: {child: [9-16], adult: [17-28, 29-41, 42-54], older: [55-100]}}
      dialect:
        merge:
          native: [Inland-North, Mid-Atlantic, Midland, New England, Southern, Western]
          latino: [Latino, LatinX]
          asian: [Asian]
      ethnicity: {merge: {caucasian: [Caucasian, White], african-american: [African American, Black]}}
    variables:
      gender:
        include: {dialect: [native]}
        exclude: {age: [child, older], ethnicity: [caucasian, african-american]}
      age:
        reference: adult
        include: {dialect: [native]}
        exclude: {ethnicity: [caucasian, african-american]}
      dialect: {reference: native, exclude: {age: [child]}}
      ethnicity: {reference: caucasian}
    knn_tokens: 30
    accents: []

  common-voice:
    obtain: &common-voice Download English Common Voice 16.1 or later from Mozilla Data Collective, and unpack it.
    studies: [fingerprint]
    sample: {speakers: 1000, min_utterances: 3, max_utterances: 12, balance: first_language, seed: 0}
    labels:
      age:
        merge:
          teens: [teens]
          adult: [twenties, thirties, fourties, fifties]
          older: [sixties, seventies, eighties, nineties]
      first_language:
        column: accent
        words:
          english: [united states english, england english, australian english, canadian english,
                    irish english, new zealand english, scottish english, welsh english]
          arabic: [arabic, arab, egyptian, lebanese, saudi, syrian, iraqi, moroccan]
          hindi: [hindi, india and south asia]
          korean: [korean, korea]
          mandarin: [mandarin, chinese, china, taiwanese, taiwan]
          spanish: [spanish, spain, mexican, colombian, argentinian, chilean, hispanic, latino]
          vietnamese: [vietnamese, vietnam]
    variables: {}
    knn_tokens: 6
    accents: [arabic, hindi, korean, mandarin, spanish, vietnamese]

  l2-arctic:
    obtain: Request version 5 at psi.engr.tamu.edu/l2-arctic-corpus, and unpack it and each speaker's archive.
    studies: [fingerprint]
    sample: {speakers: null, min_utterances: 1, max_utterances: 156, balance: null, seed: 0}
    labels:
      first_language: {merge: {mandarin: [chinese]}}
    variables: {}
    knn_tokens: 30
    accents: [arabic, hindi, korean, mandarin, spanish, vietnamese]

  cmu-arctic:
    obtain: Download each speaker's archive from festvox.org/cmu_arctic/packed, and unpack them side by side.
    studies: [fingerprint]
    sample: {speakers: null, min_utterances: 1, max_utterances: 250, balance: null, seed: 0}
    labels: {}
    variables: {}
    knn_tokens: 30
    accents: []

  allsstar:
    obtain: Download the English recordings and TextGrids from speechbox.linguistics.northwestern.edu/ALLSSTARcentral.
    studies: [fingerprint]
    sample: {speakers: null, min_utterances: 1, max_utterances: 40, balance: null, seed: 0}
    labels:
      first_language: {merge: {mandarin: [singapore mandarin, taiwan mandarin]}}
    variables: {}
    knn_tokens: 8
    accents: [hindi, korean, mandarin, spanish, vietnamese]

  speak-and-improve:
    obtain: Request the Speak & Improve Corpus 2025 from ELiT (arXiv 2412.11986 has the address), and unpack its audio and reference materials into one directory.
    studies: [fingerprint]
    sample: {speakers: 300, min_utterances: 1, max_utterances: 10, balance: null, seed: 0}
    labels: {}
    variables: {}
    knn_tokens: 6
    accents: []

  cambridge:
    obtain: This corpus is private. If you hold it, describe it in one CSV table with the columns audio, speaker, text, gender and first_language.
    studies: [fingerprint]
    sample: null
    labels:
      first_language: {merge: {mandarin: [chinese]}}
    variables: {}
    knn_tokens: 6
    accents: [arabic, hindi, korean, mandarin, spanish, vietnamese]

  # What `phonoprobe audit` uses for a corpus in none of the layouts above.
  own:
    studies: [fairness, fingerprint]
    sample: null
    labels:
      age: {bins: {child: 0, adult: 17, older: 55}}
    variables: {}
    knn_tokens: null
    accents: []

# Where a profile's `downloaded` corpora come from.
sources:
  speechocean762: &speechocean762
    repository: https://github.com/jimbozhang/speechocean762
    commit: "613968e3b0b789fc33936fb5eba1973176ba7d11"
    holds: {speakers: 125, utterances: 2500, hours: 2.7}
  speechocean762-train: *speechocean762
  speech-accent-archive:
    repository: https://github.com/andrewwang247/accent-classifier
    # Its first commit: some later ones hold the recordings with their silences cut out.
    commit: "2e8f01cb61e264c4aadaf9c8735b729cafe56ab7"
    holds: {speakers: 226, utterances: 226, hours: 1.8}

control:
  speakers_per_group: 8
  training_speakers: 6
  scatter: 0.2
  seed: 0

loss:
  max_share: 0.2

alignment:
  transcriber: openai/whisper-small
  verifier: openai/whisper-tiny
  mfa: {acoustic: english_us_arpa, dictionary: english_us_arpa}
  mfa_by_corpus:
    sonos: {acoustic: english_mfa, dictionary: english_us_mfa}

embedding:
  piece_seconds: 30
  tokens_per_phoneme: 34
  phones: 8000
  frames: 24000
  seed: 0

# Herron et al.: bias and variance.
groups:
  phonemes: 25
  min_speakers: 6
  max_training_speakers: 48
  replications: 5
  validation_share: 0.1
  seed: 0

outliers:
  z: 3

fairness:
  tokens: 30
  strengths: [3000, 300, 30]

knn:
  k: 3
  variance_kept: 0.95
  max_tokens: 30
  coverage: 0.9
  min_phonemes: 8

diagnosis:
  alpha: 0.05
  f1_margin: 0.02
  distance_margin: 0.03
  min_knn_speakers: 5
  min_shared: 0.33

recognition:
  alpha: 0.05
  wer_margin: 0.01
  min_speakers: 6

finetuning:
  # A training corpus's name is its directory under the profile's `recordings`.
  corpora:
    control-train: {sample: null}
    speechocean762-train:
      obtain: It is the `train` half of speechocean762 (OpenSLR resource 101), with its audio.
      sample: {speakers: 80, min_utterances: 10, max_utterances: null, balance: null, seed: 0}
    common-voice:
      obtain: *common-voice
      sample: {speakers: 1500, min_utterances: 5, max_utterances: 100, balance: null, seed: 0}
  training:
    taps:
      - {blocks: 12, enhancing: 5, adversarial: 10}
      - {blocks: 24, enhancing: 10, adversarial: 21}
    reinitialised_blocks: 2
    segments: 16
    segment_frames: 100
    temperature: 0.1
    ramp_share: 0.1
    max_gradient_norm: 5
    precision: auto
    seed: 0
  losses:
    ctc: {}
    ctc-reseeded: {}
    det-dat: {enhancing: 0.1, adversarial: 0.8}
    contrastive: {contrastive: 0.5}

# What fine-tuning changes. Its verdicts use the error rate and margins of `diagnosis`.
remedies:
  action_margin: 0.01
  speakers: 60
  tokens: 100
  strength: 100
  seed: 0

# Roll et al.: the depth at which each property becomes readable.
fingerprint:
  acoustics:
    pitch_floor: 75
    pitch_ceiling: 600
    formant_ceiling: 5500
  probes:
    probe: convex
    other_probes: {pca-10: 3}
    shuffled_layers: 1
    split: cross-validation
    folds: 3
    min_speakers: 6
    min_class_speakers: 4
    utterances: 4000
    frames: 12000
    phones: 8000
    logistic_strengths: [1000, 100, 10, 1]
    ridge_strengths: [0.1, 1, 10, 100, 1000, 10000, 100000]
    mlp_width: 256
    seed: 0
  peaks:
    resamples: 1000
    lowess_fraction: 0.25
    seed: 0
  statistics:
    resamples: 10000
    min_models: 3
    seed: 0
