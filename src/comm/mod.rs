//! Moves bytes between ranks.
