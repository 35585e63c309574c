"""The text and figures of the report on fine-tuning."""
