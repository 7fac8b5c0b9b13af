"""Jobs and sweeps: their commands, their records and how their state moves on."""
