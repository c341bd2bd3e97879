// The JSON API. Paths are relative to the page, whose URL contains the token.

const DISCONNECTED =
  "The server does not respond. Everything shown as saved is in the review history. " +
  "Run rcod review --browser again, and open the URL that it prints.";

export class ApiError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status; // the HTTP status, or 0 without a response
  }
}

/** GET `path`, or POST `body` to it, and return the decoded response. Throws `ApiError`. */
export async function callApi(path, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  let response, result;
  try {
    response = await fetch(`api/${path}`, options);
    result = await response.json();
  } catch {
    throw new ApiError(DISCONNECTED);
  }
  if (!response.ok) throw new ApiError(result.error, response.status);
  return result;
}
