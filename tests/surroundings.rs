//! The machine around a run: its other users, `.env`, and folders that histories share.
