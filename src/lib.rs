//! The home of the examples and of the tests that span crates. Its doctests are the manual's
//! snippets.

#[cfg(doctest)]
mod manual {
    include!(concat!(env!("OUT_DIR"), "/manual.rs"));
}
