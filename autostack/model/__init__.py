"""The fitted model: prediction and its report. It imports no training code."""
