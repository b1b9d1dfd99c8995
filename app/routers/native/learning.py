"""The routes for a user's memory and learned skills, for installed skills, and for reviews."""

from typing import Annotated

from fastapi import Depends, Query

from app.routers.http.deps import PAGE, AdminDep, CallerDep, Cursor, Id, Limit, ServicesDep, UserName
from app.routers.http.routing import api_router
from app.schemas.common import MAX_NAME_LENGTH, PRINTABLE, Page, page_of
from app.schemas.learning import LearnedSkillOut, MemoryIn, MemoryOut, PinIn, ReviewOut, SkillIn, SkillOut
from app.services.learning.authors import Author
from app.values.learning import Owner
from app.values.sessions import DEFAULT

router = api_router("learning")


async def _owner(
    user: UserName,
    services: ServicesDep,
    caller: CallerDep,
    profile: Annotated[str, Query(max_length=MAX_NAME_LENGTH, pattern=PRINTABLE)] = DEFAULT,
) -> Owner:
    return await services.learning.owner(caller, profile, user)


OwnerDep = Annotated[Owner, Depends(_owner)]


# A user's name may hold a slash. These two come first, for a skill that is named "memory".
@router.patch("/users/{user:path}/skills/{skill}")
async def pin_skill(skill: Id, body: PinIn, owner: OwnerDep, services: ServicesDep) -> LearnedSkillOut:
    """Pin or unpin a learned skill. The model can patch a pinned skill, but not delete it."""
    return LearnedSkillOut.of_learned(await services.learning.skills.pin(owner, skill, pinned=body.pinned))


@router.delete("/users/{user:path}/skills/{skill}", status_code=204)
async def erase_skill(skill: Id, owner: OwnerDep, services: ServicesDep) -> None:
    """Erase a learned skill, pinned or not."""
    await services.learning.skills.erase(owner, skill)


@router.get("/users/{user:path}/skills", response_model=Page[LearnedSkillOut])
async def list_skills(
    owner: OwnerDep, services: ServicesDep, limit: Limit = PAGE, cursor: Cursor = None
) -> object:
    """List the skills that were learned from this user's conversations, in name order."""
    later = [
        found for found in await services.learning.skills.learned(owner) if found.skill.name > (cursor or "")
    ]
    return page_of(later, limit, LearnedSkillOut.of_learned, lambda found: found.skill.name)


@router.get("/users/{user:path}/memory")
async def get_memory(owner: OwnerDep, services: ServicesDep) -> MemoryOut:
    return MemoryOut.of(await services.learning.memories.get(owner))


@router.patch("/users/{user:path}/memory")
async def change_memory(body: MemoryIn, owner: OwnerDep, services: ServicesDep) -> MemoryOut:
    """Change the user's memory by all of the operations or by none. Only the final size has to fit."""
    return MemoryOut.of(await services.learning.memories.apply(owner, body.batch(), Author("api")))


@router.delete("/users/{user:path}/memory", status_code=204)
async def erase_memory(owner: OwnerDep, services: ServicesDep) -> None:
    """Erase the user's memory. Each session that showed it rebuilds its prompt in its next turn."""
    await services.learning.memories.erase(owner)


@router.put("/profiles/{name}/skills/{skill}")
async def install_skill(name: Id, skill: Id, body: SkillIn, services: ServicesDep, _: AdminDep) -> SkillOut:
    """Add a skill to the profile's next version, or replace one. It is read-only to the model."""
    return SkillOut.of(await services.learning.skills.install(name, skill, body.skill_md(skill), body.files))


@router.delete("/profiles/{name}/skills/{skill}", status_code=204)
async def uninstall_skill(name: Id, skill: Id, services: ServicesDep, _: AdminDep) -> None:
    """Leave an installed skill out of the profile's next version."""
    await services.learning.skills.uninstall(name, skill)


@router.post("/sessions/{session_id}/review", status_code=202)
async def review_session(session_id: Id, services: ServicesDep, caller: CallerDep) -> ReviewOut:
    """Start a review in the background. What it saves appears in the session's notices."""
    return ReviewOut(id=await services.learning.reviews.request(caller, session_id), session_id=session_id)
