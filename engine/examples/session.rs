//! Queries a source in a DataFusion session of your own:
//! `cargo run --example session -- shop.db "SELECT mask_email(email) FROM shop.public.customer"`.

use veilflow_engine::datafusion::prelude::SessionContext;
use veilflow_engine::{Environment, Key, Options, register_masks, register_source};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, sql] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("give SOURCE and QUERY".into()) };
    let context = SessionContext::new();
    register_masks(&context, &Key::from_secret(&std::env::var("VEILFLOW_KEY")?)?);
    register_source(&context, "shop", url, &Environment::of_process(""), &Options::default()).await?;
    Ok(context.sql(sql).await?.show().await?)
}
