//! The product as a whole: every backend on every runtime, and the examples as programs.

mod examples;
mod overload;
mod runtimes;
mod urls;
mod wrapping;
