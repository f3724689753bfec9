//! Headless Chromium, driven over the DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use base64::Engine;
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use super::{wait_for, wait_until};

/// It resolves no name, so that neither the page nor the browser itself can reach past loopback.
const FLAGS: &[&str] = &[
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
];

pub struct Browser {
    process: Child,
    pipe: BufReader<UnixStream>,
    session: Value,
    calls: u64,
    /// Exceptions, logged errors, breaches of the page's policy, and dialogs that a script opened.
    pub complaints: Vec<String>,
    pub requests: Vec<String>,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Browser {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let profile = tempfile::tempdir().unwrap();
        ours.set_read_timeout(Some(Duration::from_secs(120)))
            .unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&0 </dev/null"#, "sh"])
            .args(FLAGS)
            .env("HOME", profile.path());
        command
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .process_group(0);
        let process = command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        drop(command);
        let pipe = BufReader::new(ours);
        let complaints = Vec::new();
        let requests = Vec::new();
        let mut browser = Browser {
            process,
            pipe,
            session: Value::Null,
            calls: 0,
            complaints,
            requests,
            _profile: profile,
        };
        let target =
            browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].clone();
        browser.session = browser.call(
            "Target.attachToTarget",
            json!({"targetId": target, "flatten": true}),
        )["sessionId"]
            .clone();
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": 1280, "height": 800, "deviceScaleFactor": 1, "mobile": false}),
        );
        browser.go(url);
        browser
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        self.pipe
            .get_mut()
            .write_all(format!("{request}\0").as_bytes())
            .unwrap();
        loop {
            let mut message = Vec::new();
            self.pipe.read_until(0, &mut message).unwrap();
            assert!(
                message.pop().is_some(),
                "Chromium has ended; tests/run installs it"
            );
            let message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == self.calls {
                return message["result"].clone();
            }
            self.hear(
                message["method"].as_str().unwrap_or_default(),
                &message["params"],
            );
        }
    }

    fn hear(&mut self, event: &str, details: &Value) {
        match event {
            "Network.requestWillBeSent" => self
                .requests
                .push(details["request"]["url"].as_str().unwrap().to_owned()),
            "Log.entryAdded" if details["entry"]["source"] != "security" => {}
            "Runtime.exceptionThrown"
            | "Runtime.consoleAPICalled"
            | "Log.entryAdded"
            | "Page.javascriptDialogOpening" => {
                self.complaints.push(details.to_string());
            }
            _ => {}
        }
    }

    pub fn go(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    pub fn eval(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        self.call("Runtime.evaluate", params)["result"]["value"].clone()
    }

    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.eval(&format!(
            "[...document.querySelectorAll({selector:?})].map(it => it.textContent)"
        )))
        .unwrap_or_default()
    }

    #[track_caller]
    pub fn await_text(&mut self, selector: &str, words: &str) {
        wait_until(&format!("`{selector}` says `{words}`"), || {
            assert_eq!(self.complaints, [""; 0]);
            self.texts(selector).iter().any(|text| text.contains(words))
        });
    }

    /// Waits until the elements hold exactly these texts.
    #[track_caller]
    pub fn await_texts(&mut self, selector: &str, texts: &[&str]) {
        wait_until(&format!("`{selector}` are {texts:?}"), || {
            assert_eq!(self.complaints, [""; 0]);
            self.texts(selector) == texts
        });
    }

    /// Waits until an expression is true.
    #[track_caller]
    pub fn await_true(&mut self, expression: &str) {
        wait_until(expression, || {
            assert_eq!(self.complaints, [""; 0]);
            self.eval(expression) == true
        });
    }

    /// Sets a menu or a slider.
    #[track_caller]
    pub fn choose(&mut self, name: &str, value: &str) {
        self.await_true(&format!(
            "{{ const it = document.querySelector('[name={name}]');
                it.value = {value:?};
                ['input', 'change'].forEach(kind => it.dispatchEvent(new Event(kind)));
                it.value == {value:?} }}"
        ));
    }

    /// Loads the page anew, and waits until the old one is gone.
    pub fn reload(&mut self) {
        self.eval("window.isOld = true");
        self.call("Page.reload", json!({}));
        self.await_true("!window.isOld");
    }

    /// A place in the first element that holds `words`, in parts of its width and pixels from its top.
    #[track_caller]
    pub fn place(&mut self, selector: &str, words: &str, across: f64, down: f64) -> [f64; 2] {
        let script = format!(
            "{{ const it = [...document.querySelectorAll({selector:?})].find(it => it.textContent.includes({words:?}));
                it.scrollIntoView({{block: 'nearest'}});
                const box = it.getBoundingClientRect();
                box.width && [box.left + box.width * {across}, box.top + {down}] }}"
        );
        wait_for(&format!("`{selector}` with `{words}` is there"), || {
            serde_json::from_value(self.eval(&script)).ok()
        })
    }

    /// `kind` is `Moved`, `Pressed` or `Released`.
    pub fn mouse(&mut self, kind: &str, [x, y]: [f64; 2]) {
        let button = if kind == "Moved" { "none" } else { "left" };
        self.call(
            "Input.dispatchMouseEvent",
            json!({"type": format!("mouse{kind}"), "x": x, "y": y, "button": button, "clickCount": 1}),
        );
    }

    /// In one step with finding it, since a live page may move between the two.
    #[track_caller]
    pub fn click(&mut self, selector: &str, words: &str) {
        let script = format!(
            "[...document.querySelectorAll({selector:?})].find(it => it.textContent.includes({words:?})).click() ?? true"
        );
        wait_until(&format!("`{selector}` with `{words}` is there"), || {
            self.eval(&script) == true
        });
    }

    /// In place of what the field holds.
    #[track_caller]
    pub fn type_into(&mut self, selector: &str, text: &str) {
        let script = format!(
            "{{ const it = document.querySelector({selector:?}); it.focus(); it.select(); true }}"
        );
        wait_until("the field is there", || self.eval(&script) == true);
        self.call("Input.insertText", json!({"text": text}));
    }

    pub fn prefer(&mut self, scheme: &str) {
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Into `target/tmp/screenshots`, for whoever changes the page's looks.
    pub fn screenshot(&mut self, name: &str) {
        let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
        let picture = self.call("Page.captureScreenshot", json!({}));
        let picture = base64::engine::general_purpose::STANDARD
            .decode(picture["data"].as_str().unwrap())
            .unwrap();
        std::fs::create_dir_all(&folder)
            .and_then(|()| std::fs::write(folder.join(format!("{name}.png")), picture))
            .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- the page\n{:.3000}",
                self.texts("header, .banner, main").join("\n")
            );
        }
        rustix::process::kill_process_group(Pid::from_child(&self.process), Signal::KILL).ok();
        self.process.wait().ok();
    }
}
