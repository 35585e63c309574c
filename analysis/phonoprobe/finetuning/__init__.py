"""Fine-tuning for speech recognition with SpeechBrain: CTC, DET/DAT and a contrastive loss."""
