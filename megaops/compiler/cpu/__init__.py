"""From fused loops to a Program for this processor."""
