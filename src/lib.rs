//! Nothing but the home of the examples and of the tests that span crates.
