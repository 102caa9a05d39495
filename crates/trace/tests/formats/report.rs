//! The HTML report, as a browser shows it.

use std::io::{self, Write};
use std::process::Command;

use serde_json::{Value, json};
use stowage_trace::report::{Collector, Page};

fn html(page: Page) -> String {
    let mut html = Vec::new();
    page.write(&mut html).unwrap();
    String::from_utf8(html).unwrap()
}

fn pool_data(html: &str) -> Value {
    let (_, data) = html.split_once("application/json\">").unwrap();
    serde_json::from_str::<Value>(data.split_once("</script>").unwrap().0).unwrap()["pools"][0]
        .take()
}

/// What `report.js` sees in the page, or `None` where Chromium is missing.
fn browse(html: &str) -> Option<Value> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("page.html");
    std::fs::write(
        &path,
        format!("{html}<script>{}</script>", include_str!("report.js")),
    )
    .unwrap();
    let output = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()))
        // Containers have no sandbox to offer, and the page needs no network.
        .args([
            "--headless",
            "--no-sandbox",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ])
        .args([
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--window-size=1200,900",
            "--dump-dom",
        ])
        .arg(format!(
            "--user-data-dir={}",
            folder.path().join("profile").display()
        ))
        .arg(path)
        .output();
    if output
        .as_ref()
        .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    {
        assert_ne!(
            std::env::var("CI").as_deref(),
            Ok("true"),
            "CI needs Chromium"
        );
        // Unlike `eprintln!`, this is shown for a test that passes.
        io::stderr()
            .write_all(b"skipped: no `chromium` on PATH; set CHROMIUM to the browser\n")
            .unwrap();
        return None;
    }
    let output = output.unwrap();
    let dom = String::from_utf8_lossy(&output.stdout);
    let seen = dom
        .split("SEEN")
        .nth(1)
        .and_then(|seen| serde_json::from_str(seen).ok());
    Some(seen.unwrap_or_else(|| {
        panic!(
            "the page did not run: {}",
            String::from_utf8_lossy(&output.stderr)
        )
    }))
}

#[test]
fn a_browser_draws_hovers_and_zooms_with_names_as_text() {
    const NAME: &str = "</script><b>bold</b><!--";
    let mut pool = Collector::new("<i>pool</i>");
    pool.alloc(0, 0, 9, 0, 3072, Some(NAME));
    pool.held(0, 8192);
    pool.alloc(1, 1, 9, 3072, 1024, Some("upper"));
    pool.free(100, 1);
    let page = Page::new(NAME).pool(pool).reference("PyTorch", 6144);
    let page = page
        .answer(format!("It failed\n\nat {NAME}"))
        .failure("out of memory", 101);
    let Some(seen) = browse(&html(page)) else {
        return;
    };
    let expected = json!({
        "title": NAME,
        "opening": ["It failed", format!("at {NAME}")],
        "marked": [true, true],
        "summary": ["<i>pool</i>\t4 KiB\t8 KiB\t2.000", "PyTorch\t\t6 KiB"],
        "holders": [format!("{NAME}\t1\t3 KiB\t75.0%"), "upper\t1\t1 KiB\t25.0%"],
        "painted": true,
        "hovered": [NAME, "upper"],
        "zoomed": "upper",
        "reset": NAME,
    });
    assert_eq!(seen, expected);
}

#[test]
fn the_holders_are_those_of_the_highest_peak() {
    let mut pool = Collector::new("pool");
    pool.alloc(0, 0, 0, 0, 50, Some("earlier"));
    pool.free(1, 0);
    pool.alloc(2, 0, 0, 0, 20, None);
    pool.alloc(3, 1, 0, 20, 20, None);
    pool.alloc(4, 2, 0, 40, 30, Some("freed after"));
    pool.free(5, 2);
    pool.alloc(6, 2, 0, 40, 10, Some("later"));
    let data = pool_data(&html(Page::new("").pool(pool)));
    assert_eq!(
        data["holders"],
        json!([[null, 2, 40], ["freed after", 1, 30]])
    );
    assert_eq!(data["peakEvent"], 4);
}

#[test]
fn a_long_trace_keeps_its_spike_in_a_page_under_10_mib() {
    let mut pool = Collector::new("pool");
    for buffer in 0..200_000 {
        let size = if buffer == 77_777 { 1 << 40 } else { 1 << 33 };
        pool.alloc(
            buffer * 50,
            0,
            buffer as u64,
            1 << 46,
            size,
            Some(&format!("{buffer:<<150}")),
        );
        pool.free(buffer * 50 + 1, 0);
    }
    let html = html(Page::new("").pool(pool));
    assert!(html.len() < 10 << 20, "{} bytes", html.len());
    let data = pool_data(&html);
    assert_eq!(data["buffers"][0][4], 1u64 << 40);
    let spikes = data["samples"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|sample| sample[0] == 1u64 << 40);
    assert_eq!(spikes.count(), 1);
}
