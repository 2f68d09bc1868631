//! Draws each workload's time, as a multiple of the native one, in SVG.

use std::fmt::Write;

use crate::report::Row;

const COLOURS: [&str; 3] = ["#c3c9c7", "#8b9491", "#0f766e"];
const WIDTH: f64 = 720.0;
const LEFT: f64 = 160.0;
const TOP: f64 = 56.0;
const BAR: f64 = 12.0;
const GROUP: f64 = 3.0 * BAR + 12.0;

/// Each group has two peers and then arc.
pub(super) fn draw(groups: &[[Row; 3]]) -> String {
    let ratio = |row: &Row| row.beside.as_ref().map_or(1.0, |(_, ratio)| *ratio);
    let scale = (WIDTH - LEFT - 50.0) / groups.iter().flatten().map(ratio).fold(1.0, f64::max);
    let height = TOP + GROUP * groups.len() as f64;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="11" fill="#1c2122">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{LEFT}" y="18" font-size="14">Time in a FUSE folder, as a multiple of native. Shorter is faster.</text>
"##
    );
    let bar = |x: f64, y: f64, width: f64, colour: &str, label: &str| {
        let (end, base, height) = (x + width + 4.0, y + BAR - 2.5, BAR - 1.0);
        format!(
            r#"<rect x="{x}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}"/><text x="{end:.1}" y="{base}">{label}</text>"#
        )
    };
    for ((row, colour), place) in groups[0].iter().zip(COLOURS).zip([0.0, 70.0, 185.0]) {
        writeln!(svg, "{}", bar(LEFT + place, 30.0, BAR, colour, &row.way)).unwrap();
    }
    for (group, rows) in groups.iter().enumerate() {
        let (top, work) = (TOP + GROUP * group as f64, &rows[0].work);
        let (x, y) = (LEFT - 8.0, top + 2.0 * BAR - 2.0);
        writeln!(svg, r#"<text x="{x}" y="{y}" font-size="13" text-anchor="end">{work}</text>"#)
            .unwrap();
        for ((row, colour), place) in rows.iter().zip(COLOURS).zip([0.0, 1.0, 2.0]) {
            let label = format!("{:.1}", ratio(row));
            writeln!(svg, "{}", bar(LEFT, top + BAR * place, ratio(row) * scale, colour, &label))
                .unwrap();
        }
    }
    svg + "</svg>\n"
}
