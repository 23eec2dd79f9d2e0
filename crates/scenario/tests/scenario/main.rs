//! Scenario files and recordings, as users write them.

mod files;
mod jobs;
mod schema;
mod traces;
