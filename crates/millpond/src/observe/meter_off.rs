//! What stands in for the meter without the `metrics` feature: nothing.

use super::stats::Stats;
use crate::settings::Settings;

pub(crate) struct Meter;

#[derive(Clone, Copy)]
pub(crate) struct Stopwatch;

impl Stopwatch {
    #[inline]
    pub(crate) fn start() -> Self {
        Self
    }
}

impl Meter {
    pub(crate) fn new(_: &Settings) -> Self {
        Self
    }

    pub(crate) fn publish(&self, _: &Stats) {}

    pub(crate) fn created(&self, _: Stopwatch) {}

    #[inline]
    pub(crate) fn lent(&self, _: Option<Stopwatch>) -> Stopwatch {
        Stopwatch
    }

    #[inline]
    pub(crate) fn returned(&self, _: Stopwatch) {}
}
