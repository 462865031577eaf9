//! `token create`, `token list` and `token revoke`.

use evalfarm_coordinator::{Store, Tokens};
use evalfarm_proto::{CreateTokenRequest, ListTokensRequest, RevokeTokenRequest, Token};

use crate::Result;
use crate::args::Global;
use crate::farm::{Farm, given};
use crate::show::run::local_time;
use crate::show::{remark, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Work on the farm's database itself, as the first token needs. It goes before --url
    #[arg(
        long,
        env = "EVALFARM_DATABASE_URL",
        hide_env_values = true,
        global = true,
        value_name = "URL"
    )]
    database_url: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a token and print it, this once. The first one ends the owner token that `serve` makes for itself
    Create {
        name: String,
        #[arg(long, value_parser = ["read", "submit", "admin"])]
        role: String,
    },
    /// List the tokens' names and roles
    List,
    /// End a token's use
    Revoke { name: String },
}

async fn in_database(command: &Command, tokens: Tokens<'_>) -> Result<Vec<Token>> {
    Ok(match command {
        Command::Create { name, role } => vec![tokens.create(name, role).await?],
        Command::List => tokens.list().await?,
        Command::Revoke { name } => vec![tokens.revoke(name).await?],
    })
}

async fn through_api(command: &Command, farm: Farm) -> Result<Vec<Token>> {
    let mut client = farm.client();
    Ok(match command {
        Command::Create { name, role } => {
            vec![
                client
                    .create_token(CreateTokenRequest {
                        name: name.clone(),
                        role: role.clone(),
                    })
                    .await?
                    .into_inner(),
            ]
        }
        Command::List => {
            client
                .list_tokens(ListTokensRequest {})
                .await?
                .into_inner()
                .tokens
        }
        Command::Revoke { name } => {
            vec![
                client
                    .revoke_token(RevokeTokenRequest { name: name.clone() })
                    .await?
                    .into_inner(),
            ]
        }
    })
}

pub async fn token(
    Args {
        command,
        database_url,
    }: Args,
    global: &Global,
) -> Result<()> {
    let tokens = match given(&database_url) {
        Some(url) => in_database(&command, Tokens(&Store::postgres(url).await?)).await?,
        None => through_api(&command, Farm::connect(global).await?).await?,
    };
    let is_local = given(&database_url).or(global.farm_url()).is_none();
    match command {
        Command::Create { .. } => {
            remark(match is_local {
                true => {
                    "This token is for `evalfarm serve` on the local history. For a farm, set EVALFARM_DATABASE_URL."
                }
                false => {
                    "Sign in to the dashboard with this token, or give it to clients as EVALFARM_TOKEN."
                }
            });
            remark("It is not shown again.");
            global
                .format
                .print(&tokens[0], |token| format!("{}\n", token.secret))
        }
        Command::Revoke { .. } => global
            .format
            .print(&tokens[0], |token| format!("Revoked {}\n", token.name)),
        Command::List => global.format.print(&tokens, |tokens| {
            let row = |token: &Token| {
                [
                    token.name.clone(),
                    token.role.clone(),
                    local_time(&token.created_at),
                    local_time(&token.revoked_at),
                ]
            };
            table(
                ["name", "role", "created", "revoked"],
                tokens.iter().map(row),
            )
        }),
    }
}
