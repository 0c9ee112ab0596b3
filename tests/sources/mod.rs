mod command;
mod library;
mod rest_client;
mod rest_paging;
mod rest_resources;
mod sqlite;
