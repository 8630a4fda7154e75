"""How well predictions fit what was observed, in flat memory."""
