//! Strands, on tokio and as a model.

mod hand_over;
mod strands;
