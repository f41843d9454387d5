"""Sequential, parallel and conditional combinators for hmz."""
