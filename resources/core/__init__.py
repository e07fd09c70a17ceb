"""What every other module may use: errors, times, intervals and redaction. It imports nothing of ours."""
