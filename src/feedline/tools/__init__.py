"""What the commands do: inspect, check, preview, profile, bench and demo."""
