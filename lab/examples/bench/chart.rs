//! Draws each ratio of times as a bar with its range, for `docs/performance.md`.

use crate::results::{Comparison, count};

const LABELS: f64 = 520.0;
const BARS: f64 = 300.0;
const ROW: f64 = 30.0;
const TOP: f64 = 44.0;

pub fn draw(comparisons: &[Comparison]) -> String {
    let rows: Vec<_> = comparisons.iter().filter(|row| row.is_of_time).collect();
    let widest = rows.iter().map(|row| row.ratio.max()).fold(1.0, f64::max);
    let x = |ratio: f64| LABELS + BARS * ratio / widest;
    let (width, bottom) = (LABELS + BARS + 70.0, TOP + ROW * count(rows.len()));
    let bar = |(index, row): (usize, &&Comparison)| {
        let (y, median) = (TOP + ROW * (count(index) + 0.5), row.ratio.median());
        format!(
            r##"<text x="{label}" y="{text}" text-anchor="end">{work} <tspan fill="#666">/ {baseline}</tspan></text>
<path d="M{LABELS} {y}H{end:.0}" stroke="#7fb8a4" stroke-width="18"/>
<path d="M{min:.0} {y}H{max:.0}" stroke="#333"/>
<text x="{figure}" y="{text}">{median:.2}×</text>
"##,
            work = row.work.replace('`', ""),
            baseline = row.baseline,
            label = LABELS - 10.0,
            figure = LABELS + BARS + 14.0,
            text = y + 4.0,
            end = x(median),
            min = x(row.ratio.min()),
            max = x(row.ratio.max()),
        )
    };
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-size="13">pullkey's time over its baseline's. The bar is the median, and the thin line the range of the rounds. Shorter is better.</text>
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
