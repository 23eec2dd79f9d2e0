//! Plots, as SVG.

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::table::figure;

/// Told apart with any kind of colour vision.
pub(crate) const BLUE: RGBColor = RGBColor(0, 114, 178);
pub(crate) const ORANGE: RGBColor = RGBColor(230, 159, 0);
pub(crate) const GREEN: RGBColor = RGBColor(0, 158, 115);
pub(crate) const GREY: RGBColor = RGBColor(150, 157, 165);
pub(crate) const INK: RGBColor = RGBColor(52, 58, 64);
const PALETTE: [RGBColor; 8] = [
    BLUE,
    ORANGE,
    GREEN,
    RGBColor(204, 121, 167),
    INK,
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
    GREY,
];
/// More than this on one plot cannot be told apart.
pub(crate) const MOST_SERIES: usize = PALETTE.len();
const RULE: RGBColor = RGBColor(232, 234, 237);
const FONT: (&str, u32) = ("sans-serif", 15);
const WIDTH: u32 = 900;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stroke {
    Filled,
    Thick,
    Thin,
    /// Rings, with no line between them.
    Rings,
}

#[derive(Debug, Clone)]
pub(crate) struct Series {
    pub label: String,
    pub colour: RGBColor,
    pub stroke: Stroke,
    /// For bars, only the second of each pair counts.
    pub points: Vec<(f64, f64)>,
}

#[derive(Debug, Clone)]
pub(crate) enum Shape {
    /// Each value holds until the next point.
    Steps { x: String, whole: bool },
    /// Points joined by straight lines. The axis starts at the first.
    Lines { x: String },
    /// A group for each of these, with a bar for each series.
    Bars(Vec<String>),
}

#[derive(Debug, Clone)]
pub(crate) struct Plot {
    /// Names its file.
    pub name: String,
    pub title: String,
    pub y: &'static str,
    pub shape: Shape,
    pub series: Vec<Series>,
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

impl Series {
    /// The `nth` of several.
    pub fn line(
        label: impl Into<String>,
        nth: usize,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        Self {
            label: label.into(),
            colour: PALETTE[nth % MOST_SERIES],
            stroke: Stroke::Thin,
            points: points.into_iter().collect(),
        }
    }

    pub fn bars(
        label: &'static str,
        colour: RGBColor,
        values: impl IntoIterator<Item = f64>,
    ) -> Self {
        Self {
            label: label.into(),
            colour,
            stroke: Stroke::Filled,
            points: values.into_iter().map(|y| (0.0, y)).collect(),
        }
    }
}

/// For an axis of this many seconds: a unit, and the seconds in it.
pub(crate) fn time_unit(duration: f64) -> (&'static str, f64) {
    let units = [("days", 86_400.0, 4.0), ("hours", 3600.0, 6.0), ("minutes", 60.0, 2.0)];
    let fitting = units.into_iter().find(|(_, seconds, least)| duration > seconds * least);
    fitting.map_or(("seconds", 1.0), |(unit, seconds, _)| (unit, seconds))
}

fn tick(value: f64) -> String {
    let text = figure(value);
    if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    } else {
        text
    }
}

impl Plot {
    pub fn svg(&self) -> std::io::Result<String> {
        let mut svg = String::new();
        let height = if matches!(self.shape, Shape::Steps { whole: true, .. }) { 230 } else { 320 };
        let height = height + self.legend().last().map_or(0, |(_, _, y)| y as u32);
        {
            let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
            self.draw(&area).and_then(|()| area.present()).map_err(std::io::Error::other)?;
        }
        Ok(svg)
    }

    fn draw(&self, area: &Area<'_>) -> Drawn {
        area.fill(&WHITE)?;
        let (head, body) =
            area.split_vertically(52 + self.legend().last().map_or(0, |(_, _, y)| y));
        self.draw_head(&head)?;
        let points = || self.series.iter().flat_map(|series| &series.points);
        let top = points().map(|(_, y)| *y).fold(0.0, f64::max);
        let top = if top > 0.0 { top * 1.08 } else { 1.0 };
        let (right, x_title, whole) = match &self.shape {
            Shape::Steps { x, whole } => {
                (points().map(|(x, _)| *x).fold(1e-9, f64::max), x.as_str(), *whole)
            }
            Shape::Bars(groups) => (groups.len() as f64, "", false),
            Shape::Lines { x } => {
                (points().map(|(x, _)| *x).fold(f64::MIN, f64::max), x.as_str(), false)
            }
        };
        let left = if matches!(self.shape, Shape::Lines { .. }) {
            points().map(|(x, _)| *x).fold(right - 1e-9, f64::min)
        } else {
            0.0
        };
        let bottom = points().map(|(_, y)| 1.08 * y).fold(0.0, f64::min);
        let mut chart = ChartBuilder::on(&body)
            .margin_right(24)
            .x_label_area_size(44)
            .y_label_area_size(70)
            .build_cartesian_2d(left..right, bottom..top)?;
        let y_tick = |y: &f64| if whole && y.fract() != 0.0 { String::new() } else { tick(*y) };
        let x_tick = |x: &f64| tick(*x);
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(RULE)
            .axis_style(GREY)
            .label_style(FONT);
        mesh.y_labels(if whole { (top as usize + 1).min(6) } else { 6 }).y_label_formatter(&y_tick);
        mesh.x_labels(if x_title.is_empty() { 0 } else { 10 }).x_label_formatter(&x_tick);
        mesh.x_desc(x_title).y_desc(self.y).draw()?;

        for (index, series) in self.series.iter().enumerate() {
            let steps = series.points.windows(2).flat_map(|pair| [pair[0], (pair[1].0, pair[0].1)]);
            let mut steps: Vec<_> = steps.chain(series.points.last().copied()).collect();
            steps.dedup();
            let bar = |(group, (_, y)): (usize, &(f64, f64))| {
                let width = 0.7 / self.series.len() as f64;
                let left = group as f64 + 0.15 + width * index as f64;
                Rectangle::new([(left, 0.0), (left + 0.92 * width, *y)], series.colour.filled())
            };
            match (&self.shape, series.stroke) {
                (Shape::Bars(_), _) => chart.draw_series(series.points.iter().enumerate().map(bar)),
                (_, Stroke::Rings) => chart.draw_series(
                    series
                        .points
                        .iter()
                        .map(|point| Circle::new(*point, 6, series.colour.stroke_width(2))),
                ),
                (Shape::Lines { .. }, _) => {
                    let dot = if series.points.len() > 40 { 0 } else { 3 };
                    chart.draw_series(
                        LineSeries::new(
                            series.points.clone(),
                            series.colour.filled().stroke_width(2),
                        )
                        .point_size(dot),
                    )
                }
                (_, Stroke::Filled) => {
                    chart.draw_series(AreaSeries::new(steps, 0.0, series.colour.mix(0.3)))
                }
                (_, Stroke::Thick) => {
                    chart.draw_series(LineSeries::new(steps, series.colour.stroke_width(6)))
                }
                (_, Stroke::Thin) => {
                    chart.draw_series(LineSeries::new(steps, series.colour.stroke_width(2)))
                }
            }?;
        }
        if let Shape::Bars(groups) = &self.shape {
            use plotters::style::text_anchor::{HPos, Pos, VPos};
            let style = TextStyle::from(FONT.into_font()).pos(Pos::new(HPos::Center, VPos::Top));
            let room = (WIDTH as usize / 8 / groups.len().max(1)).max(4);
            for (index, group) in groups.iter().enumerate() {
                let (x, y) = chart.backend_coord(&(index as f64 + 0.5, bottom));
                area.draw_text(&group.chars().take(room).collect::<String>(), &style, (x, y + 10))?;
            }
        }
        Ok(())
    }

    /// The title and the legend, above the data and never on it.
    fn draw_head(&self, head: &Area<'_>) -> Drawn {
        head.draw_text(
            &self.title,
            &("sans-serif", 18, FontStyle::Bold).into_font().into(),
            (70, 6),
        )?;
        for (series, x, y) in self.legend() {
            let half = [(Stroke::Filled, 5), (Stroke::Thick, 2)]
                .iter()
                .find(|(stroke, _)| *stroke == series.stroke)
                .map_or(1, |(_, half)| *half);
            match series.stroke {
                Stroke::Rings => {
                    head.draw(&Circle::new((x + 9, y + 36), 6, series.colour.stroke_width(2)))
                }
                _ => head.draw(&Rectangle::new(
                    [(x, y + 36 - half), (x + 18, y + 36 + half)],
                    series.colour.filled(),
                )),
            }?;
            head.draw_text(&series.label, &FONT.into_font().into(), (x + 24, y + 30))?;
        }
        Ok(())
    }

    /// Each series that has a label, and where that goes.
    fn legend(&self) -> impl Iterator<Item = (&Series, i32, i32)> {
        self.series.iter().filter(|series| !series.label.is_empty()).scan(
            (70, 0),
            |(x, y), series| {
                let width = 44 + 7 * series.label.len() as i32;
                if *x > 70 && *x + width > WIDTH as i32 {
                    (*x, *y) = (70, *y + 18);
                }
                *x += width;
                Some((series, *x - width, *y))
            },
        )
    }
}
