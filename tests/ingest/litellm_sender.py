"""Makes mock calls through the real LiteLLM, set up as its proxy would be from the settings in argv."""

import asyncio
import json
import sys

import litellm


async def main(settings):
    litellm.callback_settings = settings["callback_settings"]
    [name] = settings["litellm_settings"]["callbacks"]
    logger = litellm.logging_callback_manager._add_custom_callback_generic_api_str(name)
    logger.flush_interval = 600  # one flush, at the end
    litellm.callbacks = [logger]
    for call in range(60):
        model = "openai/unpriced" if call < 5 else "gpt-4o"
        messages = [{"role": "user", "content": "confidential " * (1 + call * 7 % 23)}]
        answer = await litellm.acompletion(
            model, messages, mock_response="word " * (1 + call % 5), stream=bool(call % 2)
        )
        if call % 2:
            async for _ in answer:
                pass
    while len(logger.log_queue) < 60:
        await asyncio.sleep(0.05)
    await logger.flush_queue()


asyncio.run(asyncio.wait_for(main(json.loads(sys.argv[1])), 60))
