//! Answers questions about the library from what its tools return.

use serde_json::{Value, json};

use super::{Call, Conversation, Turn};
use crate::late_fee_cents;

/// Takes every step. So does a model of any other name but [`HASTY`].
pub const CAREFUL: &str = "scripted-careful";
/// Guesses the daily fee for the members that [`hasty_fails`] names.
pub const HASTY: &str = "scripted-hasty";
/// No book has this fee, so the guess is always wrong.
const GUESSED_FEE_CENTS: u64 = 10;

/// A prompt that takes three model calls and two tool calls.
pub fn question(member: u64) -> String {
    format!("How much does member {member} owe in late fees?")
}

pub fn expected_answer(member: u64) -> String {
    owes(member, late_fee_cents(member))
}

pub fn hasty_fails(member: u64) -> bool {
    member.is_multiple_of(4)
}

fn owes(member: u64, cents: u64) -> String {
    format!("Member {member} owes {cents} cents.")
}

pub(super) fn next(conversation: &Conversation) -> Turn {
    let results: Vec<Value> = conversation
        .results
        .iter()
        .map(|text| serde_json::from_str(text).unwrap_or_default())
        .collect();
    let turn = if let Some(member) = member_in(&conversation.prompt) {
        late_fee(conversation, member, &results)
    } else if let Some(title) = conversation.prompt.split('"').nth(1) {
        author(conversation, title, &results)
    } else {
        return Turn::Say(
            "I am a scripted model. Ask what a member owes, or who wrote a \"title\".".to_owned(),
        );
    };
    turn.unwrap_or_else(|| Turn::Say("I could not find that in the library's records.".to_owned()))
}

fn member_in(prompt: &str) -> Option<u64> {
    prompt
        .to_lowercase()
        .split("member ")
        .skip(1)
        .find_map(|rest| {
            rest.split(|c: char| !c.is_ascii_digit())
                .next()?
                .parse()
                .ok()
        })
}

/// Calls the tool under the name that it was offered by, which may be an alias.
fn call(conversation: &Conversation, tool: &str, arguments: Value) -> Option<Turn> {
    let tool = conversation
        .tools
        .iter()
        .find(|offered| offered.ends_with(tool))?
        .clone();
    Some(Turn::Call(vec![Call {
        tool,
        arguments: arguments.to_string(),
    }]))
}

fn late_fee(conversation: &Conversation, member: u64, results: &[Value]) -> Option<Turn> {
    let (loan, daily_fee) = match results {
        [] => return call(conversation, "get_loan", json!({"member": member})),
        [loan] if conversation.model == HASTY && hasty_fails(member) => (loan, GUESSED_FEE_CENTS),
        [loan] => return call(conversation, "get_book", json!({"book": loan.get("book")?})),
        [loan, book, ..] => (loan, book["daily_fee_cents"].as_u64()?),
    };
    Some(Turn::Say(owes(
        member,
        loan["days_overdue"].as_u64()?.checked_mul(daily_fee)?,
    )))
}

fn author(conversation: &Conversation, title: &str, results: &[Value]) -> Option<Turn> {
    let Some(found) = results.first() else {
        return call(conversation, "search_catalogue", json!({"query": title}));
    };
    let book = &found["books"][0];
    Some(Turn::Say(format!(
        "{} was written by {}.",
        book["title"].as_str()?,
        book["author"].as_str()?
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::library;

    fn answer(model: &str, prompt: String) -> String {
        let tools = ["get_loan", "get_book", "search_catalogue"]
            .map(String::from)
            .to_vec();
        let mut conversation = Conversation {
            model: model.into(),
            prompt,
            tools,
            ..Default::default()
        };
        loop {
            match next(&conversation) {
                Turn::Say(text) => return text,
                Turn::Call(calls) => {
                    let result = library::call(
                        &calls[0].tool,
                        &serde_json::from_str(&calls[0].arguments).unwrap(),
                    );
                    conversation.results.push(result.unwrap().to_string());
                }
            }
        }
    }

    #[test]
    fn the_careful_model_is_right_and_the_hasty_one_fails_where_it_says() {
        for member in (0..300).chain([u64::MAX]) {
            assert_eq!(answer(CAREFUL, question(member)), expected_answer(member));
            assert_eq!(
                answer(HASTY, question(member)) != expected_answer(member),
                hasty_fails(member)
            );
        }
    }

    #[test]
    fn authors_come_from_the_catalogue() {
        assert_eq!(
            answer(CAREFUL, "Who wrote \"Persuasion\"?".into()),
            "Persuasion was written by Jane Austen."
        );
        assert!(answer(CAREFUL, "Who wrote \"Ulysses\"?".into()).contains("could not find"));
    }
}
