"""The harness's side of plug-ins: settings, blame, and the answer for their owner."""
