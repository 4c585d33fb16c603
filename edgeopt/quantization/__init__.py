"""int8 and fp16: calibrate, choose scales, lower, and judge. Knows no file format."""
