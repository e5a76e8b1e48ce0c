//! The lobby, and strands on tokio and as a model.

mod hand_over;
mod lobby;
mod strands;
