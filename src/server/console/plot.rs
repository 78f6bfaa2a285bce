//! Issuances, uses and blocks as three rows of bars. Each row has its own scale, so that a few
//! blocks show beside thousands of uses.

use askama::Template;
use strum::VariantArray;

use super::page::clock;
use crate::api::{Activity, Counts, Window};
use crate::time::Timestamp;

/// Of the `viewBox`.
const HEIGHT: u64 = 100;
const LEAST_HEIGHT: u64 = 4;
const TICKS: usize = 6;

#[derive(Template)]
#[template(path = "plot.html")]
pub struct Plot(pub Activity);

struct Series {
    name: &'static str,
    total: u64,
    peak: u64,
    bars: Vec<Bar>,
}

struct Bar {
    starts_at: Timestamp,
    count: u64,
    height: u64,
}

impl Plot {
    fn series(&self) -> [Series; 3] {
        [
            self.one("issued", |counts| counts.issued),
            self.one("used", |counts| counts.used),
            self.one("blocked", |counts| counts.blocked),
        ]
    }

    fn one(&self, name: &'static str, pick: fn(Counts) -> u64) -> Series {
        let counts = self.0.intervals.iter().map(|it| (it.starts_at, pick(it.counts)));
        let peak = counts.clone().map(|(_, count)| count).max().unwrap_or(0);
        let bar = |(starts_at, count): (_, u64)| {
            let least = LEAST_HEIGHT * count.min(1);
            Bar {
                starts_at,
                count,
                height: (count.saturating_mul(HEIGHT) / peak.max(1)).max(least),
            }
        };
        let bars: Vec<_> = counts.map(bar).collect();
        Series { name, total: bars.iter().map(|bar| bar.count).sum(), peak, bars }
    }

    fn ticks(&self) -> impl Iterator<Item = String> {
        let Activity { window, intervals, .. } = &self.0;
        let part = if matches!(window, Window::Hour | Window::Day) { 11..16 } else { 5..16 };
        let starts = intervals.iter().step_by((intervals.len() / TICKS).max(1));
        starts.filter_map(move |it| clock(&it.starts_at).get(part.clone()).map(String::from))
    }

    fn interval(&self) -> humantime::FormattedDuration {
        humantime::format_duration(self.0.window.intervals().1)
    }

    fn windows(&self) -> &[Window] {
        Window::VARIANTS
    }
}
