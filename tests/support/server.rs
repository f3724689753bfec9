//! A small HTTP server that stands for a model or a webhook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::Value;

/// An HTTP server on loopback whose answers the test writes byte by byte.
pub struct Server {
    pub url: String,
    /// The head and the JSON body of each request.
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

pub fn response(status: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

impl Server {
    /// `answer` gets the number of a request, and its body.
    pub fn start(answer: impl Fn(usize, &Value) -> String + Send + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for (number, stream) in listener.incoming().flatten().enumerate() {
                let mut reader = BufReader::new(&stream);
                let head: Vec<String> = reader
                    .by_ref()
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let length = head.iter().find_map(|line| {
                    line.to_lowercase()
                        .strip_prefix("content-length: ")?
                        .parse()
                        .ok()
                });
                let body =
                    serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
                let reply = answer(number, &body);
                requests.lock().unwrap().push((head.join("\n"), body));
                (&stream).write_all(reply.as_bytes()).ok();
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<(String, Value)> {
        self.requests.lock().unwrap().clone()
    }
}
