//! Draws each ratio that has a target as a bar, with its range and its target.

use crate::results::{Comparison, count};

const LABELS: f64 = 430.0;
const BARS: f64 = 380.0;
const ROW: f64 = 34.0;
const TOP: f64 = 44.0;
/// The rows on scaling would dwarf the others.
const SCALING: f64 = 10.0;

pub fn draw(comparisons: &[Comparison]) -> String {
    let rows: Vec<_> = comparisons
        .iter()
        .filter_map(|row| Some((row, row.target.filter(|&target| target < SCALING)?)))
        .collect();
    let widest = rows
        .iter()
        .map(|(row, target)| row.ratio.max().max(*target))
        .fold(1.0, f64::max);
    let x = |ratio: f64| LABELS + BARS * ratio / widest;
    let (width, bottom) = (LABELS + BARS + 70.0, TOP + ROW * count(rows.len()));
    let bar = |(index, (row, target)): (usize, &(&Comparison, f64))| {
        let (y, median) = (TOP + ROW * (count(index) + 0.5), row.ratio.median());
        let colour = if median <= *target {
            "#7fb8a4"
        } else {
            "#e39a7b"
        };
        format!(
            r##"<text x="{label}" y="{text}" text-anchor="end">{work}</text>
<path d="M{LABELS} {y}H{end:.0}" stroke="{colour}" stroke-width="20"/>
<path d="M{min:.0} {y}H{max:.0}" stroke="#333"/>
<path d="M{target:.0} {y}m0-13v26" stroke="#b3261e" stroke-width="2"/>
<text x="{figure}" y="{text}">{median:.2}×</text>
"##,
            work = format_args!(
                "{}: {}",
                row.work.replace('`', ""),
                row.baseline.split_once(", ").unwrap_or_default().1
            ),
            label = LABELS - 10.0,
            figure = LABELS + BARS + 14.0,
            text = y + 4.0,
            end = x(median),
            min = x(row.ratio.min()),
            max = x(row.ratio.max()),
            target = x(*target),
        )
    };
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-size="13">pullkey over its baseline. Bar: median. Thin line: range of rounds. Red mark: target. Shorter is better.</text>
{bars}<path d="M{one:.0} {TOP}V{bottom}" stroke="#777" stroke-dasharray="3"/>
<text x="{one:.0}" y="{legend}" text-anchor="middle">baseline</text>
</svg>
"##,
        bars = rows.iter().enumerate().map(bar).collect::<String>(),
        height = bottom + 28.0,
        legend = bottom + 16.0,
        one = x(1.0),
    )
}
