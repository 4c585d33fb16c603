"""Why a network trains badly, and what to change."""
