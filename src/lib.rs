//! The home of the examples and of the tests that span crates. Its doctests are the manual's
//! snippets.

#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($page:ident),*) => {$(
            #[doc = include_str!(concat!("../docs/", stringify!($page), ".md"))]
            mod $page {}
        )*};
    }
    pages!(architecture, benchmarks, drivers, migrating, mysql, operations, pool, redis);
    pages!(resource, runtimes, settings, testing);

    #[doc = include_str!("../README.md")]
    mod readme {}
}
