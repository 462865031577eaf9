//! Follows the directions in a prompt, one to a line.
//!
//! | Line | |
//! |---|---|
//! | `CALL tool {"a":1}` | A turn that calls the tool |
//! | `AND tool {"a":2}` | Another call in the same turn |
//! | `WAIT 250` | Delays the next turn by that many milliseconds |
//! | `HOLD` | Keeps the next turn back until the simulator is released |
//! | `SAY text` | A line of the final answer, which is otherwise the tool results, one to a line |
//!
//! Without `CALL` and `SAY` the librarian answers, and `WAIT` and `HOLD` apply to its first turn.

use std::time::Duration;

use super::{Call, Conversation, Pause, Turn, librarian};

pub(super) fn next(conversation: &Conversation) -> (Pause, Turn) {
    let mut turns: Vec<Vec<Call>> = Vec::new();
    let mut said = Vec::new();
    let mut pause = Pause::default();
    for line in conversation.prompt.lines().map(str::trim) {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        let is_due = turns.len() == conversation.turns;
        match (word, turns.last_mut()) {
            ("AND", Some(calls)) => calls.push(call(rest)),
            ("CALL", _) => turns.push(vec![call(rest)]),
            ("SAY", _) => said.push(rest),
            ("WAIT", _) if is_due => {
                pause.wait = Duration::from_millis(rest.parse().unwrap_or_default())
            }
            ("HOLD", _) if is_due => pause.hold = true,
            _ => {}
        }
    }
    if turns.is_empty() && said.is_empty() {
        return (pause, librarian::next(conversation));
    }
    let turn = match turns.into_iter().nth(conversation.turns) {
        Some(calls) => Turn::Call(calls),
        None if said.is_empty() => Turn::Say(conversation.results.join("\n")),
        None => Turn::Say(said.join("\n")),
    };
    (pause, turn)
}

fn call(words: &str) -> Call {
    let (tool, arguments) = words.split_once(' ').unwrap_or((words, ""));
    Call {
        tool: tool.to_owned(),
        arguments: arguments.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_belongs_to_the_turn_after_it() {
        let prompt = "Some prose.\nCALL a {}\nAND b {\"x\": 1}\nWAIT 5\nCALL c\nHOLD";
        let results = vec!["one".to_owned(), "two".to_owned()];
        let at = |turns| {
            next(&Conversation {
                prompt: prompt.into(),
                turns,
                results: results.clone(),
                ..Default::default()
            })
        };
        assert_eq!(
            at(0),
            (
                Pause::default(),
                Turn::Call(vec![call("a {}"), call("b {\"x\": 1}")])
            )
        );
        assert_eq!(
            at(1),
            (
                Pause {
                    wait: Duration::from_millis(5),
                    hold: false
                },
                Turn::Call(vec![call("c")])
            )
        );
        assert_eq!(
            at(2),
            (
                Pause {
                    wait: Duration::ZERO,
                    hold: true
                },
                Turn::Say("one\ntwo".into())
            )
        );
    }
}
