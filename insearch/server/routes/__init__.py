"""The API's routes. Each hands its work to a lane, so that the event loop stays free to refuse what is too much."""
