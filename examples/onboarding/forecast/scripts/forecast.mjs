const url = new URL("https://api.forecast.example/tomorrow");
url.searchParams.set("town", process.argv[2] ?? "Bergen");
url.searchParams.set("appid", process.env.FORECAST_APPID ?? "");

const reply = await fetch(url);
console.log(await reply.text());
process.exitCode = reply.ok ? 0 : 1;
