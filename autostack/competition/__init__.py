"""From a downloaded competition to a checked submission, and blending earlier fits."""
