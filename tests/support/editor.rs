use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::{Project, fixture, tools};

/// A host that talks to evalfarm through the official TypeScript client.
pub struct Editor {
    bridge: Child,
    answers: BufReader<ChildStdout>,
    sent: u64,
    /// Answers and progress that nobody has asked for yet.
    heard: Vec<Value>,
}

impl Editor {
    pub fn over_stdio(project: &Project) -> Self {
        Self::start(project, [env!("CARGO_BIN_EXE_evalfarm"), "mcp"])
    }

    pub fn over_http(project: &Project, token: &str) -> Self {
        Self::start(
            project,
            [&format!("{}/mcp", project.variables["EVALFARM_URL"]), token],
        )
    }

    fn start(project: &Project, server: [&str; 2]) -> Self {
        let mut node = project.program(tools().join("bin/node").to_str().unwrap());
        node.arg(fixture("clients/bridge.mjs"))
            .arg(tools().join("node/"))
            .args(server);
        let mut bridge = node
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            answers: BufReader::new(bridge.stdout.take().unwrap()),
            bridge,
            sent: 0,
            heard: Vec::new(),
        }
    }

    /// Calls a method of the client, without waiting.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.sent += 1;
        let line = json!({ "id": self.sent, "method": method, "params": params });
        writeln!(self.bridge.stdin.as_mut().unwrap(), "{line}").unwrap();
        self.sent
    }

    /// The request's next `answer` or `progress`.
    pub fn hear(&mut self, id: u64, kind: &str) -> Value {
        loop {
            if let Some(place) = self
                .heard
                .iter()
                .position(|heard| heard["id"] == id && heard.get(kind).is_some())
            {
                return self.heard.remove(place)[kind].take();
            }
            let mut line = String::new();
            self.answers.read_line(&mut line).unwrap();
            self.heard
                .push(serde_json::from_str(&line).expect("the client is still running"));
        }
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.hear(id, "answer")
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("callTool", json!({ "name": tool, "arguments": arguments }))
    }

    /// The whole reply, whatever its status.
    #[track_caller]
    pub fn reply(&mut self, id: u64) -> Value {
        let result = self.hear(id, "answer");
        let text = result["content"][0]["text"]
            .as_str()
            .unwrap_or_else(|| panic!("no text in {result}"));
        let reply: Value = serde_json::from_str(text).unwrap();
        assert!(
            reply
                .as_object()
                .unwrap()
                .keys()
                .eq(["status", "data", "hints"])
                && reply["hints"][0].is_string()
        );
        assert_eq!(
            reply["status"],
            if result["isError"] == true {
                "error"
            } else {
                "success"
            }
        );
        reply
    }

    /// The data of a call that must succeed.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        let mut reply = self.reply(id);
        assert_eq!(reply["status"], "success", "{reply}");
        reply["data"].take()
    }

    /// The data of a call that must fail, with these words in its reply.
    #[track_caller]
    pub fn refused(&mut self, tool: &str, arguments: Value, words: &str) -> Value {
        let id = self.begin(tool, arguments);
        let mut reply = self.reply(id);
        assert!(
            reply["status"] == "error" && reply.to_string().contains(words),
            "no error {words:?} in {reply}"
        );
        reply["data"].take()
    }
}

impl Drop for Editor {
    /// The end of its input closes the client, and so the server.
    fn drop(&mut self) {
        drop(self.bridge.stdin.take());
        self.bridge.wait().ok();
    }
}
