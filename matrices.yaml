# Generated from params.yaml by ./run. Do not edit.
any:
  profile:
    demo: {"p": "demo", "reference": "data/reference/peaks.csv"}
  reference: {}
  generated:
    demo-control: {"p": "demo", "c": "control", "source": "data/demo/recordings/control"}
    demo-control-train: {"p": "demo", "c": "control-train", "source": "data/demo/recordings/control-train"}
  downloaded: {}
  linked: {}
  linked_training: {}
public:
  profile:
    demo: {"p": "demo", "reference": "data/reference/peaks.csv"}
  corpora:
    demo-control: {"p": "demo", "c": "control", "source": "data/demo/recordings/control"}
  embedded_corpora:
    demo-control: {"p": "demo", "c": "control", "design": "groups", "options": " --study fairness --study fingerprint"}
  pairs:
    demo-control-whisper-tiny: {"p": "demo", "c": "control", "e": "whisper-tiny", "rows": "control"}
    demo-control-wav2vec2-base: {"p": "demo", "c": "control", "e": "wav2vec2-base", "rows": "control/studies.parquet"}
    demo-control-parakeet-ctc: {"p": "demo", "c": "control", "e": "parakeet-ctc", "rows": "control/studies.parquet"}
  fairness_corpora:
    demo-control: {"p": "demo", "c": "control"}
  fairness_pairs:
    demo-control-whisper-tiny: {"p": "demo", "c": "control", "e": "whisper-tiny"}
    demo-control-wav2vec2-base: {"p": "demo", "c": "control", "e": "wav2vec2-base"}
    demo-control-parakeet-ctc: {"p": "demo", "c": "control", "e": "parakeet-ctc"}
  fingerprint_corpora:
    demo-control: {"p": "demo", "c": "control", "options": ""}
  fingerprint_pairs:
    demo-control-whisper-tiny: {"p": "demo", "c": "control", "e": "whisper-tiny", "options": ""}
    demo-control-wav2vec2-base: {"p": "demo", "c": "control", "e": "wav2vec2-base", "options": ""}
    demo-control-parakeet-ctc: {"p": "demo", "c": "control", "e": "parakeet-ctc", "options": ""}
  finetuning:
    demo: {"p": "demo"}
  training_corpora:
    demo-control-train: {"p": "demo", "c": "control-train", "source": "data/demo/recordings/control-train"}
  base_encoders:
    demo-whisper-tiny: {"p": "demo", "e": "whisper-tiny"}
  runs:
    demo-whisper-tiny-ctc: {"p": "demo", "e": "whisper-tiny", "r": "ctc"}
    demo-whisper-tiny-det-dat: {"p": "demo", "e": "whisper-tiny", "r": "det-dat"}
  variants:
    demo-control-whisper-tiny-ctc: {"p": "demo", "c": "control", "e": "whisper-tiny", "r": "ctc"}
    demo-control-whisper-tiny-det-dat: {"p": "demo", "c": "control", "e": "whisper-tiny", "r": "det-dat"}
private:
  profile: {}
  corpora: {}
  embedded_corpora: {}
  pairs: {}
  fairness_corpora: {}
  fairness_pairs: {}
  fingerprint_corpora: {}
  fingerprint_pairs: {}
  finetuning: {}
  training_corpora: {}
  base_encoders: {}
  runs: {}
  variants: {}
