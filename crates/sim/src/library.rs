//! The demo server's tools: a public library in which every member has one overdue loan.

use serde_json::{Value, json};

const BOOKS: [(&str, &str); 7] = [
    ("Frankenstein", "Mary Shelley"),
    ("Middlemarch", "George Eliot"),
    ("Moby-Dick", "Herman Melville"),
    ("Persuasion", "Jane Austen"),
    ("The Time Machine", "H. G. Wells"),
    ("Treasure Island", "Robert Louis Stevenson"),
    ("Wuthering Heights", "Emily Brontë"),
];
const FIRST_BOOK: u64 = 101;

fn borrowed_book(member: u64) -> u64 {
    FIRST_BOOK + member % BOOKS.len() as u64
}

fn days_overdue(member: u64) -> u64 {
    2 + member % 19
}

fn daily_fee_cents(book: u64) -> u64 {
    15 + 5 * (book - FIRST_BOOK)
}

/// What a member owes. The tools give only its two factors.
pub fn late_fee_cents(member: u64) -> u64 {
    days_overdue(member) * daily_fee_cents(borrowed_book(member))
}

pub fn definition(name: &str, description: &str, parameters: &[(&str, &str, &str)]) -> Value {
    let properties: serde_json::Map<_, _> = parameters
        .iter()
        .map(|(name, kind, meaning)| {
            (
                (*name).to_owned(),
                json!({"type": kind, "description": meaning}),
            )
        })
        .collect();
    let required: Vec<_> = properties.keys().collect();
    let schema = json!({"type": "object", "properties": properties, "required": required});
    json!({"name": name, "description": description, "inputSchema": schema})
}

pub fn definitions(extra_tools: usize) -> Vec<Value> {
    let member = [("member", "integer", "The number on the member's card.")];
    let words = [("query", "string", "Part of a title or of an author's name.")];
    let book = [("book", "integer", "The book's catalogue number.")];
    let mut tools = vec![
        definition(
            "search_catalogue",
            "Finds books by title or author.",
            &words,
        ),
        definition(
            "get_book",
            "Gives a book's title, author and daily late fee.",
            &book,
        ),
        definition(
            "get_loan",
            "Gives the book that a member has borrowed and how overdue it is.",
            &member,
        ),
        definition(
            "renew_loan",
            "Extends a member's loan by three weeks.",
            &member,
        ),
        definition(
            "opening_hours",
            "Gives the hours at which the library is open.",
            &[],
        ),
    ];
    let shelf = |number| {
        definition(
            &format!("search_shelf_{number}"),
            "Finds books on one shelf of the stacks.",
            &words,
        )
    };
    tools.extend((1..=extra_tools).map(shelf));
    tools
}

/// The faulty version counts no more days than this.
const FAULTY_MAX_DAYS: u64 = 14;

pub fn describe_fault(tools: &mut [Value]) {
    for tool in tools.iter_mut().filter(|tool| tool["name"] == "get_loan") {
        tool["description"] = "Gives a member's loan and its days overdue, up to two weeks.".into();
    }
}

pub fn with_fault(mut result: Value) -> Value {
    if let Some(days) = result.get_mut("days_overdue") {
        *days = days.as_u64().min(Some(FAULTY_MAX_DAYS)).into();
    }
    result
}

fn book(number: u64) -> Option<Value> {
    let (title, author) = BOOKS.get(usize::try_from(number.checked_sub(FIRST_BOOK)?).ok()?)?;
    Some(
        json!({"book": number, "title": title, "author": author, "daily_fee_cents": daily_fee_cents(number)}),
    )
}

fn search(query: &str) -> Value {
    let query = query.to_lowercase();
    let found = (FIRST_BOOK..).zip(BOOKS).filter(|(_, (title, author))| {
        title.to_lowercase().contains(&query) || author.to_lowercase().contains(&query)
    });
    json!({"books": found.filter_map(|(number, _)| book(number)).collect::<Vec<_>>()})
}

/// Runs one of the listed tools. An error is for the model to read.
pub fn call(tool: &str, arguments: &Value) -> Result<Value, String> {
    let number = |name: &str| {
        arguments[name]
            .as_u64()
            .ok_or_else(|| format!("`{name}` must be a whole number."))
    };
    match tool {
        "search_catalogue" => arguments["query"].as_str().map(search).ok_or_else(|| "`query` must be text.".into()),
        "get_book" => book(number("book")?).ok_or_else(|| "The catalogue has no such book.".into()),
        "get_loan" => number("member").map(
            |member| json!({"member": member, "book": borrowed_book(member), "days_overdue": days_overdue(member)}),
        ),
        "renew_loan" => Err(format!("The loan of member {} is overdue, so it cannot be renewed.", number("member")?)),
        "opening_hours" => Ok(json!({"weekdays": "09:00-19:00", "saturday": "10:00-16:00", "sunday": "closed"})),
        _ => Ok(json!({"books": []})),
    }
}
