//! Draws each ratio as a bar, with a tick at its target.

const LEFT: f64 = 400.0;
const PIXELS_PER_X: f64 = 60.0;
const LONGEST: f64 = 7.0;

pub fn draw(rows: &[(String, f64, f64)]) -> String {
    let height = 40 + rows.len() * 22;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='890' height='{height}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='{LEFT}' y='18'>Times the speed of the best peer. The black tick is the target.</text>\n"
    );
    for (index, (title, ratio, target)) in rows.iter().enumerate() {
        let (top, width) = (30 + index * 22, ratio.min(LONGEST) * PIXELS_PER_X);
        let (base, tick) = (top + 12, LEFT + target * PIXELS_PER_X);
        let colour = if ratio < target { "#d9822b" } else { "#2b7a9b" };
        svg += &format!(
            "<text x='{:.0}' y='{base}' text-anchor='end'>{title}</text>\
             <rect x='{LEFT}' y='{top}' width='{width:.0}' height='16' fill='{colour}'/>\
             <rect x='{tick:.0}' y='{top}' width='2' height='16'/>\
             <text x='{:.0}' y='{base}'>{ratio:.2}x</text>\n",
            LEFT - 8.0,
            tick.max(LEFT + width) + 8.0,
        );
    }
    svg + "</svg>\n"
}
