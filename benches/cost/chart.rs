//! A line chart of ratios over a logarithmic count of tools, as SVG.

/// Stroke colour and dash pattern of each line, so that overlapping lines stay distinguishable.
const STYLES: [(&str, &str); 5] =
    [("#0072b2", "0"), ("#009e73", "8 4"), ("#e69f00", "0"), ("#cc79a7", "2 4"), ("#d55e00", "0")];
const LEFT: f64 = 60.0;
const RIGHT: f64 = 690.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 350.0;

pub fn render_line_chart(title: &str, counts: &[usize], lines: &[(String, Vec<f64>)]) -> String {
    let max_ratio = lines.iter().flat_map(|(_, ratios)| ratios).fold(1.0, |a: f64, b| a.max(*b));
    let quarters = (max_ratio * 4.0).ceil();
    let first = counts[0] as f64;
    let last = counts[counts.len() - 1] as f64;
    let scale_x = |count: usize| LEFT + (RIGHT - LEFT) * (count as f64 / first).log(last / first);
    let scale_y = |ratio: f64| BOTTOM - (BOTTOM - TOP) * ratio * 4.0 / quarters;
    let render_label = |x: f64, y: f64, anchor: &str, text: &str| {
        format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{text}</text>"#)
    };
    let render_polyline = |points: &[(f64, f64)], (colour, dashes): (&str, &str), width: u8| {
        let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        let style =
            format!(r#"stroke="{colour}" stroke-dasharray="{dashes}" stroke-width="{width}""#);
        format!(r#"<polyline points="{}" fill="none" {style}/>"#, points.join(" "))
    };

    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 400" role="img""#.into(),
        format!(r#" font-family="sans-serif" font-size="13"><title>{title}</title>"#),
        r#"<rect width="720" height="400" fill="white"/>"#.into(),
        render_label(LEFT, 26.0, "start", title),
        render_label((LEFT + RIGHT) / 2.0, 390.0, "middle", "Tools besides the core five"),
        render_label(RIGHT, scale_y(1.0) - 6.0, "end", "eager"),
    ];
    for quarter in 0..=quarters as u32 {
        let height = scale_y(f64::from(quarter) / 4.0);
        let colour = if quarter == 4 { "black" } else { "#ddd" };
        parts.push(render_polyline(&[(LEFT, height), (RIGHT, height)], (colour, "0"), 1));
        parts.push(render_label(LEFT - 8.0, height + 4.0, "end", &format!("{}%", quarter * 25)));
    }
    parts.extend(
        counts.iter().map(|count| {
            render_label(scale_x(*count), BOTTOM + 18.0, "middle", &count.to_string())
        }),
    );
    for (index, ((name, ratios), style)) in lines.iter().zip(STYLES).enumerate() {
        let points: Vec<_> = counts
            .iter()
            .zip(ratios)
            .map(|(count, ratio)| (scale_x(*count), scale_y(*ratio)))
            .collect();
        let legend_x = LEFT + 10.0 + 105.0 * index as f64;
        parts.push(render_polyline(&points, style, 2));
        parts.push(render_polyline(
            &[(legend_x, BOTTOM - 14.0), (legend_x + 28.0, BOTTOM - 14.0)],
            style,
            2,
        ));
        parts.push(render_label(legend_x + 34.0, BOTTOM - 10.0, "start", name));
    }
    parts.join("\n") + "\n</svg>\n"
}
