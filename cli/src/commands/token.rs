//! `token create`, `token list` and `token revoke`.

use evalfarm_coordinator::{Store, Tokens};
use evalfarm_proto::{CreateTokenRequest, ListTokensRequest, RevokeTokenRequest, Token};

use crate::args::Global;
use crate::farm::Farm;
use crate::show::run::local_time;
use crate::show::{remark, table};
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Work on the farm's database itself, as the first token needs. It goes before --url
    #[arg(long, env = "EVALFARM_DATABASE_URL", hide_env_values = true, global = true, value_name = "URL")]
    database_url: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a token and print it, this once. From the first token on, the farm demands one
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
            vec![client.create_token(CreateTokenRequest { name: name.clone(), role: role.clone() }).await?.into_inner()]
        }
        Command::List => client.list_tokens(ListTokensRequest {}).await?.into_inner().tokens,
        Command::Revoke { name } => {
            vec![client.revoke_token(RevokeTokenRequest { name: name.clone() }).await?.into_inner()]
        }
    })
}

pub async fn token(Args { command, database_url }: Args, global: &Global) -> Result<()> {
    let tokens = match (database_url.filter(|url| !url.is_empty()), global.farm_url()) {
        (Some(url), _) => in_database(&command, Tokens(&Store::postgres(&url).await?)).await?,
        (None, Some(_)) => through_api(&command, Farm::connect(global).await?).await?,
        (None, None) => {
            return Err(Error::Usage("tokens belong to a farm. Set EVALFARM_URL or EVALFARM_DATABASE_URL".to_owned()));
        }
    };
    match command {
        Command::Create { .. } => {
            remark("Give this token to clients as EVALFARM_TOKEN. It is not shown again.");
            global.format.print(&tokens[0], |token| format!("{}\n", token.secret))
        }
        Command::Revoke { .. } => global.format.print(&tokens[0], |token| format!("Revoked {}\n", token.name)),
        Command::List => global.format.print(&tokens, |tokens| {
            let row = |token: &Token| {
                [token.name.clone(), token.role.clone(), local_time(&token.created_at), local_time(&token.revoked_at)]
            };
            table(["name", "role", "created", "revoked"], tokens.iter().map(row))
        }),
    }
}
