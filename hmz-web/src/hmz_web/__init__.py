"""`hmz web`: look over, answer, steer and start runs in a browser.

It uses only `hmz.sdk` and the event stream. Pages are rendered on the server, with no build step.

    _guards    who may make a request: the token, Host and Origin, and the peer process
    _pages     one function for each route
    _reading   from records and git to the data that a page shows
    _forms     from a JSON Schema or a flow's declaration to fields, and back
    _markup    Markdown and highlighting: the only code that makes HTML outside the templates
"""
