//! All that release 0.1.0 documents. Nothing in this folder may be changed.

mod client;
mod evaluator;
mod proto;
mod scenario_functions;
mod scenario_types;
