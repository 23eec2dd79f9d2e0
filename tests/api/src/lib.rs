//! Programs that name all that each release offered. They do nothing, and must always compile.
//!
//! A function is held to its signature by a constant of its pointer type. One that is generic or
//! async has no such type, so a function with its released signature calls it.
#![expect(dead_code, reason = "compiling it is the test")]
#![allow(clippy::type_complexity, reason = "each type is spelt out as it was released")]

#[macro_use]
mod checks;
mod v0_1_0;
