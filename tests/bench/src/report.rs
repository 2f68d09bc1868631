//! The figures of a run: a table as they come, and JSON at the end.

use std::cell::RefCell;

use serde_json::{Value, json};

/// One thing that was measured.
#[derive(Clone)]
pub(crate) struct Row {
    pub work: String,
    /// Who did it.
    pub way: String,
    unit: &'static str,
    /// The 10th percentile, the median and the 90th.
    spread: [f64; 3],
    /// The way that it is compared with, and how many times that it is.
    pub beside: Option<(String, f64)>,
    target: Option<Target>,
}

/// A bound on a row's ratio, or if it has none on its median.
#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Default)]
pub(crate) struct Report(RefCell<Vec<(&'static str, Vec<Row>)>>);

impl Row {
    pub(crate) fn new(work: &str, way: &str, unit: &'static str, samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let spread = [1, 5, 9].map(|tenth| sorted[sorted.len() * tenth / 10]);
        Self { work: work.into(), way: way.into(), unit, spread, beside: None, target: None }
    }

    pub(crate) fn median(&self) -> f64 {
        self.spread[1]
    }

    pub(crate) fn beside(&self, other: &Self) -> Self {
        Self { beside: Some((other.way.clone(), self.median() / other.median())), ..self.clone() }
    }

    pub(crate) fn at_most(self, target: impl Into<Option<f64>>) -> Self {
        Self { target: target.into().map(Target::AtMost), ..self }
    }

    pub(crate) fn at_least(self, target: f64) -> Self {
        Self { target: Some(Target::AtLeast(target)), ..self }
    }

    fn is_met(&self) -> Option<bool> {
        let figure = self.beside.as_ref().map_or(self.median(), |(_, ratio)| *ratio);
        Some(match self.target? {
            Target::AtMost(most) => figure <= most,
            Target::AtLeast(least) => figure >= least,
        })
    }

    fn line(&self) -> String {
        let Self { work, way, unit, spread, .. } = self;
        let digits = [100.0, 10.0].iter().filter(|size| self.median() < **size).count();
        let [low, median, high] = spread.map(|figure| format!("{figure:.digits$}"));
        let spread = if low == high { String::new() } else { format!("{low} to {high}") };
        let ratio = self.beside.as_ref().map(|(other, ratio)| format!("{ratio:.2} of {other}"));
        let target = match self.target {
            Some(Target::AtMost(most)) => format!("at most {most}"),
            Some(Target::AtLeast(least)) => format!("at least {least}"),
            None => String::new(),
        };
        let verdict = self.is_met().map_or("", |is_met| if is_met { ", met" } else { ", MISSED" });
        let (median, ratio) = (format!("{median} {unit}"), ratio.unwrap_or_default());
        columns([work, way, &median, &spread, &ratio, &(target + verdict)])
    }

    fn json(&self, benchmark: &str) -> Value {
        let ([low, median, high], (beside, ratio)) = (self.spread, self.beside.clone().unzip());
        let target = self.target.map(|target| match target {
            Target::AtMost(most) => json!({"at_most": most}),
            Target::AtLeast(least) => json!({"at_least": least}),
        });
        json!({
            "benchmark": benchmark, "work": self.work, "way": self.way, "unit": self.unit,
            "median": median, "p10": low, "p90": high,
            "beside": beside, "ratio": ratio, "target": target, "met": self.is_met(),
        })
    }
}

impl Report {
    pub(crate) fn begin(&self, benchmark: &'static str) {
        println!("\n{}", columns([benchmark, "", "median", "10th to 90th", "ratio", "target"]));
        self.0.borrow_mut().push((benchmark, Vec::new()));
    }

    pub(crate) fn add(&self, row: Row) -> Row {
        println!("{}", row.line());
        self.0.borrow_mut().last_mut().unwrap().1.push(row.clone());
        row
    }

    pub(crate) fn json(&self) -> Value {
        let all = self.0.borrow();
        all.iter().flat_map(|(name, rows)| rows.iter().map(|row| row.json(name))).collect()
    }
}

fn columns([work, way, median, spread, ratio, target]: [&str; 6]) -> String {
    let line = format!("{work:<33}{way:<25}{median:>12}{spread:>18}  {ratio:<27}{target}");
    line.trim_end().into()
}
