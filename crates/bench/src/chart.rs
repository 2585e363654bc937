//! Draws the charts of docs/benchmarks.md.

const LEFT: f64 = 520.0;
const PIXELS_PER_X: f64 = 60.0;
const LONGEST: f64 = 7.0;

/// Draws each ratio as a bar.
pub fn draw(rows: &[(String, f64)]) -> String {
    let height = 40 + rows.len() * 22;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='1010' height='{height}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='{LEFT}' y='18'>Times the speed of the best peer. The black line is level.</text>\n"
    );
    for (index, (title, ratio)) in rows.iter().enumerate() {
        let (top, width) = (30 + index * 22, ratio.min(LONGEST) * PIXELS_PER_X);
        let (base, tick) = (top + 12, LEFT + PIXELS_PER_X);
        let colour = if *ratio < 1.0 { "#d9822b" } else { "#2b7a9b" };
        svg += &format!(
            "<text x='{:.0}' y='{base}' text-anchor='end'>{title}</text>\
             <rect x='{LEFT}' y='{top}' width='{width:.0}' height='16' fill='{colour}'/>\
             <rect x='{tick:.0}' y='{top}' width='2' height='22'/>\
             <text x='{:.0}' y='{base}'>{ratio:.2}x</text>\n",
            LEFT - 8.0,
            tick.max(LEFT + width) + 8.0,
        );
    }
    svg + "</svg>\n"
}

/// Draws a line for each pool: its share of capacity served, at each load. Ours is first.
pub fn draw_overload(loads: &[f64], lines: &[(&str, Vec<f64>)]) -> String {
    const COLOURS: [&str; 5] = ["#2b7a9b", "#d9822b", "#8a5fb0", "#4f9a4a", "#b5443c"];
    // Loads are on a logarithmic scale.
    let span = (loads[loads.len() - 1] / loads[0]).ln();
    let x = |load: f64| 70.0 + 520.0 * (load / loads[0]).ln() / span;
    let y = |share: f64| 280.0 - 220.0 * share;
    let mut svg = "<svg xmlns='http://www.w3.org/2000/svg' width='730' height='330' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='70' y='24'>Calls served in time, as a share of what the server can do</text>\n\
         <text x='330' y='320' text-anchor='middle'>Load offered, in times what the server can do</text>\n"
        .to_string();
    for percent in [0, 25, 50, 75, 100] {
        let y = y(f64::from(percent) / 100.0);
        svg += &format!(
            "<path d='M70 {y}H590' stroke='#ddd'/><text x='62' y='{}' text-anchor='end'>{percent}%</text>\n",
            y + 4.0
        );
    }
    for &load in loads {
        svg += &format!("<text x='{:.0}' y='298' text-anchor='middle'>{load}x</text>\n", x(load));
    }
    for (index, ((name, shares), colour)) in lines.iter().zip(COLOURS).enumerate().rev() {
        let points = loads
            .iter()
            .zip(shares)
            .map(|(&load, &share)| format!("{:.0},{:.0}", x(load), y(share)));
        let (points, width) =
            (points.collect::<Vec<_>>().join(" "), if index == 0 { 4 } else { 2 });
        // Dashed, so that a line which runs the same way shows through it.
        let dashes = if index == 1 { "6" } else { "none" };
        svg += &format!(
            "<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='{width}' stroke-dasharray='{dashes}'/>\
             <text x='610' y='{}' fill='{colour}'>{name}</text>\n",
            64 + index * 20
        );
    }
    svg + "</svg>\n"
}
