//! Markdown tables and verdicts.

pub fn table(title: &str, columns: &[&str]) {
    println!(
        "\n## {title}\n\n| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}

pub fn row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!(
        "| {name} | {} |",
        cells.into_iter().collect::<Vec<_>>().join(" | ")
    );
}

pub fn at_most(what: &str, value: f64, target: f64) {
    verdict(what, value, value <= target, "at most", target);
}

pub fn at_least(what: &str, value: f64, target: f64) {
    verdict(what, value, value >= target, "at least", target);
}

fn verdict(what: &str, value: f64, met: bool, bound: &str, target: f64) {
    let [value, target] = [value, target].map(|number| (number * 1000.0).round() / 1000.0);
    println!(
        "- {}: {what}: {value} ({bound} {target})",
        if met { "met" } else { "MISSED" }
    );
}

pub fn geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let logs: Vec<_> = values.into_iter().map(f64::ln).collect();
    (logs.iter().sum::<f64>() / logs.len() as f64).exp()
}

pub fn worst(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::max)
}
