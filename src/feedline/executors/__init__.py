"""Where the engine runs: on this process's threads, or on Ray."""
