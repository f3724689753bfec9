//! Builds the HTML page of the dashboard from the files in `coordinator/dashboard`. `muster report` writes the same
//! page, with the API's answers embedded.
//!
//! The page's content security policy allows only its own script and styles, and lets it load nothing.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use muster_proto::Hash;

macro_rules! joined {
    ($($file:literal),*) => { concat!($(include_str!(concat!("../../dashboard/", $file))),*) };
}

const STYLE: &str = joined!("theme.css", "widgets.css", "views.css", "analysis.css");
/// The files share one scope, in this order.
const SCRIPT: &str = joined!(
    "types.js",
    "dom.js",
    "format.js",
    "source.js",
    "address.js",
    "model.js",
    "workspace.js",
    "filter.js",
    "statistics.js",
    "forest.js",
    "widgets.js",
    "controls.js",
    "chart.js",
    "charts.js",
    "jobs.js",
    "workers.js",
    "usage.js",
    "ledger.js",
    "search.js",
    "overview.js",
    "timeline.js",
    "results.js",
    "series.js",
    "curves.js",
    "parallel.js",
    "importance.js",
    "parameters.js",
    "images.js",
    "compare.js",
    "receipt.js",
    "unit.js",
    "study.js",
    "campaign.js",
    "job.js",
    "main.js"
);

/// With `answers`, a JSON object of the API's answers by route, it is a report and asks no server.
pub fn page(answers: Option<&str>) -> String {
    let [script, style] = [SCRIPT, STYLE].map(|text| STANDARD.encode(Hash::of(text.as_bytes()).0));
    let connect = if answers.is_some() {
        "'none'"
    } else {
        "'self'"
    };
    // In JSON a `<` stands only inside text, where this spelling means the same and ends no element.
    let answers = answers.unwrap_or("null").replace('<', "\\u003c");
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; connect-src {connect}; base-uri 'none'; form-action 'none'">
<link rel="icon" href="data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16' fill='%233b6ef5'%3E%3Cpath d='M1 2h9v3H1zm3 4.5h11v3H4zM1 11h7v3H1z'/%3E%3C/svg%3E">
<title>muster</title>
<style>{STYLE}</style>
</head>
<body>
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="answers">{answers}</script>
<script type="module">{SCRIPT}</script>
</body>
</html>
"#
    )
}
